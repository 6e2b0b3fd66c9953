"""What users wait for outside a live run, on a small lake and on one 100 times as large. Each command starts cold."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import lakehouse as lh
from lakehouse.home import VARIABLE, home, landing

_START = int(datetime(2026, 3, 1, tzinfo=UTC).timestamp())
_ORDERS_A_CUSTOMER, _DAYS = 10, 10

_PROJECT = """
import lakehouse as lh
from lakehouse.home import home

schema = "id long, customer long, cents long, t timestamp"
log = lh.source("raw.orders", lh.Files("orders"), schema=schema, event_time="t")
paid = lh.by_row("clean.orders", log)(lambda rows: rows.where("cents > 0"))
orders = lh.latest("shop.orders", log, key="id", order_by="t")
totals = lh.query("shop.totals", "SELECT customer, sum(cents) AS cents FROM o GROUP BY 1", inputs={{"o": orders}})


@lh.sink("sinks.orders", orders)
def sent(changes, batch):
    changes.write.parquet(str(home() / "sent" / batch))


defs = lh.definitions([{tables}], start="2026-03-01")
"""


def declare(tables: str) -> None:
    Path("definitions.py").write_text(_PROJECT.format(tables=tables))


def land(ids: np.ndarray, seconds: np.ndarray) -> None:
    times = pa.array((_START + seconds) * 10**6, pa.timestamp("us", "UTC"))
    rows = pa.table({"id": ids, "customer": ids // _ORDERS_A_CUSTOMER, "cents": np.full(len(ids), 100), "t": times})
    (folder := landing() / "orders").mkdir(parents=True, exist_ok=True)
    pq.write_table(rows, folder / f"{time.time_ns()}.parquet")


def command(*words: str, says: str = "") -> None:
    done = subprocess.run([sys.executable, "-m", "lakehouse", *words], capture_output=True, text=True)
    if done.returncode or says not in done.stdout:
        raise SystemExit(f"lakehouse {' '.join(words)} has failed.\n{done.stdout}{done.stderr}")


def get(lake: lh.Lake, customer: int) -> None:
    if lake.get("shop.totals", customer=customer) != [{"customer": customer, "cents": 100 * _ORDERS_A_CUSTOMER}]:
        raise SystemExit("lake.get has given other rows.")


def waits(orders: int) -> Iterator[tuple[str, Callable[[], None]]]:
    """Prepares each in turn. What is not timed here has been done when the next is asked for."""
    ids = np.arange(orders)
    land(ids, ids * _DAYS * 86_400 // orders)
    declare("paid")
    yield "first run", partial(command, "run")
    declare("paid, orders")
    yield "first build of latest", partial(command, "run")
    declare("paid, orders, sent")
    yield "first batch of a sink", partial(command, "run")
    if pq.read_table(home() / "sent", columns=["id"]).num_rows != orders:
        raise SystemExit("The sink was given other rows.")
    declare("paid, totals, sent")
    command("run")
    land(ids[:: orders // 1000], np.full(1000, _DAYS * 86_400))
    yield "run with 1,000 changes", partial(command, "run")
    yield "run with none", partial(command, "run")
    yield "status", partial(command, "status", says="shop.totals")
    yield "plan", partial(command, "plan")
    yield "sql SELECT 1", partial(command, "sql", "SELECT 1", says="1")
    yield "sql", partial(command, "sql", "SELECT sum(cents) FROM shop.orders", says=str(100 * orders))
    yield "preview", partial(command, "preview", "clean.orders", "--all")
    yield "verify", partial(command, "verify")
    get(lake := lh.Lake(), 1)
    yield "lake.get", partial(get, lake, orders // _ORDERS_A_CUSTOMER // 2)
    yield "erase", partial(command, "erase", "raw.orders", "--where", "customer = 7")
    if lake.get("shop.totals", customer=7):
        raise SystemExit("The erased customer still has a total.")


def measure(orders: int) -> dict[str, float]:
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ[VARIABLE] = str(Path(folder, "home"))
        for name, wait in waits(orders):
            started = time.monotonic()
            wait()
            seconds[name] = round(time.monotonic() - started, 2)
            print(f"{orders:,} orders, {name}: {seconds[name]} s", file=sys.stderr)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, nargs="+", default=[50_000, 5_000_000])
    settings = parser.parse_args()
    print(json.dumps({orders: measure(orders) for orders in settings.orders}))


if __name__ == "__main__":
    main()
