"""A chain of five by_key tables, and a history for it."""

import json
import random
from collections.abc import Iterator
from pathlib import Path

import lakehouse as lh

orders = lh.reference("raw.orders", lh.Files("orders"), schema="order_id int, customer_id int", key="order_id")
items = lh.source("raw.items", lh.Files("items"), schema="order_id int, cents int, t timestamp", event_time="t")
customers = lh.reference(
    "raw.customers", lh.Files("customers"), schema="customer_id int, region string", key="customer_id"
)

totals = lh.by_key("shop.order_totals", inputs={"items": items}, key="order_id")(
    "SELECT order_id, sum(cents) AS cents FROM items GROUP BY order_id"
)
priced = lh.by_key("shop.priced_orders", inputs={"orders": orders, "totals": totals}, key="order_id")(
    "SELECT * FROM orders JOIN totals USING (order_id)"
)
spend = lh.by_key("shop.customer_spend", inputs={"priced": priced}, key="customer_id")(
    "SELECT customer_id, sum(cents) AS cents FROM priced GROUP BY customer_id"
)
placed = lh.by_key("shop.placed_spend", inputs={"spend": spend, "customers": customers}, key="customer_id")(
    "SELECT * FROM spend JOIN customers USING (customer_id)"
)
top = lh.by_key("shop.region_spend", inputs={"placed": placed}, key="region")(
    "SELECT region, sum(cents) AS cents FROM placed GROUP BY region"
)
CHAIN = [totals, priced, spend, placed, top]


def land_history(home: Path, orders: int, batches: int) -> Iterator[None]:
    """Five orders a customer and three items an order, the items in any order. Stops after each batch."""
    rng, people = random.Random(1), orders // 5
    lines = [{"order_id": n % orders, "cents": rng.randint(1, 999), "t": "2026-03-01"} for n in range(3 * orders)]
    rng.shuffle(lines)

    def land(folder: str, name: int, rows: list[dict[str, object]]) -> None:
        (home / "landing" / folder).mkdir(parents=True, exist_ok=True)
        (home / "landing" / folder / f"history-{name:03}.jsonl").write_text("\n".join(map(json.dumps, rows)))

    land("customers", 0, [{"customer_id": n, "region": f"r{n % 3}"} for n in range(people)])
    land("orders", 0, [{"order_id": n, "customer_id": n % people} for n in range(orders)])
    for batch in range(batches):
        land("items", batch, lines[batch::batches])
        yield
