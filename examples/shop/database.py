"""The shop's tables in PostgreSQL, and random changes to them."""

import random
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

TABLES = """
    CREATE TABLE IF NOT EXISTS customers (id bigint PRIMARY KEY, name text, country text, notes text);
    CREATE TABLE IF NOT EXISTS orders (
        id bigserial PRIMARY KEY, customer_id bigint, total numeric(12, 2), placed_at timestamp, deliver_on date
    )"""
REVENUE = """
    SELECT country, placed_at::date, sum(total)
    FROM orders JOIN customers ON customers.id = customer_id GROUP BY 1, 2"""

_CUSTOMERS, _COUNTRIES = 50, ("Brazil", "India", "Kenya", "Norway", "Türkiye")
_ANY_ORDER = "(SELECT max(id) - %(back)s FROM orders)"
_CHANGES = {
    "INSERT INTO orders VALUES (DEFAULT, %(customer)s, %(total)s, %(at)s, %(at)s::date + 3)": 10,
    f"UPDATE orders SET total = %(total)s WHERE id = {_ANY_ORDER}": 3,
    f"UPDATE orders SET customer_id = %(customer)s, placed_at = %(at)s WHERE id = {_ANY_ORDER}": 2,
    f"UPDATE orders SET id = DEFAULT WHERE id = {_ANY_ORDER}": 1,
    f"DELETE FROM orders WHERE id = {_ANY_ORDER}": 2,
    "INSERT INTO customers VALUES (%(customer)s, %(name)s, %(country)s, %(notes)s) ON CONFLICT DO NOTHING": 4,
    "UPDATE customers SET country = %(country)s WHERE id = %(customer)s": 2,
    "UPDATE customers SET name = %(name)s WHERE id = %(customer)s": 1,
    "DELETE FROM customers WHERE id = %(customer)s": 0.5,
}


def change(connection: Any, rng: random.Random, today: datetime) -> None:
    """Commits one transaction of a few inserts, updates and deletes."""
    with connection, connection.cursor() as cursor:
        for statement in rng.choices(list(_CHANGES), list(_CHANGES.values()), k=rng.randint(1, 5)):
            values = {
                "customer": rng.randrange(_CUSTOMERS),
                "name": f"Customer {rng.randrange(10_000)}",
                "country": rng.choice(_COUNTRIES),
                # PostgreSQL keeps so long a text apart, and leaves it out of the log until it changes.
                "notes": rng.randbytes(rng.choice([5, 5000])).hex(),
                "total": Decimal(rng.randrange(-2000, 50_000)) / 100,
                "at": today - timedelta(microseconds=rng.randrange(5 * 86_400 * 10**6)),
                "back": rng.randrange(100),
            }
            cursor.execute(statement, values)
