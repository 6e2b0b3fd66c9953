"""Orders and customers, from PostgreSQL's log to revenue by country and day, and a history of customers."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import lakehouse as lh

order_changes = lh.source(
    "raw.orders",
    lh.Files("shop.public.orders"),
    envelope="debezium",
    schema="id long, customer_id long, total decimal(12,2), placed_at timestamp, deliver_on date",
    retention="7d",
)
customer_changes = lh.source(
    "raw.customers",
    lh.Files("shop.public.customers"),
    envelope="debezium",
    schema="id long, name string, country string, notes string",
    retention="7d",
)

orders = lh.latest("shop.orders", order_changes, key="id", event_time="placed_at")
customers = lh.latest("shop.customers", customer_changes, key="id")
customer_history = lh.history("shop.customer_history", customer_changes, key="id", track=["country"])

countries = lh.by_row("shop.countries", customers, description="Each customer's country, under the orders' key.")(
    "SELECT id AS customer_id, country FROM rows"
)


@lh.by_key("shop.spending", inputs={"orders": orders, "countries": countries}, key="customer_id")
def spending(orders: DataFrame, countries: DataFrame) -> DataFrame:
    """What each customer spent on each day. When a customer moves, all of it moves to the new country."""
    joined = orders.join(countries, "customer_id")
    return joined.groupBy("customer_id", "country", F.to_date("placed_at").alias("day")).agg(
        F.sum("total").alias("total")
    )


revenue = lh.by_key("shop.revenue", inputs={"spending": spending}, key=["country", "day"])(
    "SELECT country, day, sum(total) AS revenue FROM spending GROUP BY country, day"
)

defs = lh.definitions([revenue, customer_history], start="2026-01-01")
