"""A live batch of the README's one query, against the join and the aggregate that it replaces, with a full window."""

import argparse
import json
import sys
import time
from statistics import median

from pyspark.sql import SparkSession

import lakehouse as lh
from benchmarks.sides import ours
from benchmarks.sides.events import HOUR, Events
from benchmarks.sides.feed import INTERVAL
from benchmarks.sides.harness import COMPARED, drop, scratch_lake

WARM_UP = 5


def measure(spark: SparkSession, rate: int, batches: int) -> dict[str, float]:
    """Both sides read the same cleaned tables, whose own batches are not counted."""
    kinds = {table.name.partition(".")[2]: table for table in ours.take_rate("live").tables if table.is_ours}
    cleaned = {name: kinds.pop(name) for name in ("impressions", "playbacks")}
    sides = {"kinds": list(kinds.values()), "query": [lh.query("live.in_one", ours.TAKE_RATE, inputs=cleaned)]}
    (events := Events(spark, rate)).create()
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    ends = range(7 * HOUR, 7 * HOUR + (1 + WARM_UP + batches) * INTERVAL, INTERVAL)
    for start, end in zip([0, *ends], ends, strict=False):
        events.append(start, end)
        ours.catch_up(list(cleaned.values()))
        for name, tables in sides.items():
            started = time.monotonic()
            ours.catch_up(tables)
            seconds[name].append(time.monotonic() - started)
        print({name: round(times[-1], 2) for name, times in seconds.items()}, file=sys.stderr)
    one, other = (spark.table(f"live.{name}").select(*COMPARED["take_rate"]) for name in ("take_rate", "in_one"))
    if one.isEmpty() or sorted(one.collect()) != sorted(other.collect()):
        raise SystemExit("The sides disagree.")
    for namespace in ("raw", "live"):
        drop(namespace)
    found = {name: round(median(times[-batches:]), 2) for name, times in seconds.items()}
    return found | {"query_over_kinds": round(found["query"] / found["kinds"], 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rates", type=int, nargs="+", default=[230, 2300], help="impressions a second")
    parser.add_argument("--batches", type=int, default=9)
    given = parser.parse_args()
    with scratch_lake() as spark:
        print(json.dumps({rate: measure(spark, rate, given.batches) for rate in given.rates}))


if __name__ == "__main__":
    main()
