"""A chain of five by_key tables: its history built at once, against the same history fed in small batches."""

import argparse
import json
import os
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import lakehouse as lh
from lakehouse.orchestration.resources import default_resources, open_context
from lakehouse.runtime.batch import Commit
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.runner import Runner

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


class Written(Listener):
    def __init__(self) -> None:
        self.rows: Counter[lh.Table] = Counter()

    def committed(self, commit: Commit) -> None:
        self.rows[commit.table] += commit.written


def measure(name: str, folder: Path, orders: int, batches: int, at_once: bool) -> dict[str, object]:
    """Each side has its own catalog, in the same warm Spark."""
    os.environ["LAKEHOUSE_HOME"] = str(folder / name)
    lake, pipeline, written = lh.Lake(name=name), lh.Pipeline([top], start="2026-03-01"), Written()
    resources = default_resources({"lake": lake})
    context = open_context(pipeline.tables, lake, resources["pyspark"], lh.GlobalWatermark(), pipeline.code)
    landings, seconds = land_history(folder / name, orders, batches), 0.0
    for _ in [list(landings)] if at_once else landings:
        started, runner = time.monotonic(), Runner(context, pipeline.tables, written)
        runner.catch_up()
        runner.failures.raise_any()
        seconds += time.monotonic() - started
    result = lake.catalog().load_table(top.name).scan().to_arrow().sort_by("region").to_pylist()
    return {"seconds": round(seconds, 1), "rows_written": sum(written.rows[table] for table in CHAIN), "result": result}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=100_000)
    parser.add_argument("--batches", type=int, default=100)
    size = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure("warm_up", Path(scratch), 1000, 2, at_once=False)
        sides = {
            name: measure(name, Path(scratch), size.orders, size.batches, name == "at_once")
            for name in ("at_once", "in_batches")
        }
    if sides["at_once"].pop("result") != sides["in_batches"].pop("result"):
        raise SystemExit("The two sides disagree.")
    print(json.dumps(sides))
