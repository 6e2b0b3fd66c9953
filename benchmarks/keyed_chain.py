"""A chain of five by_key tables: its history built at once, against the same history fed in small batches."""

import argparse
import json
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import lakehouse as lh
from lakehouse.orchestration.resources import default_resources, open_context
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.writing.batch import Commit
from tests.support.keyed_chain import CHAIN, land_history, top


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
    context = open_context(pipeline, lake, resources["pyspark"], lh.GlobalWatermark())
    landings, seconds = land_history(folder / name, orders, batches), 0.0
    for _ in [list(landings)] if at_once else landings:
        started, scheduler = time.monotonic(), Scheduler(context, pipeline.tables, written)
        scheduler.catch_up()
        scheduler.failures.raise_any()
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
