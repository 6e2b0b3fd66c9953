"""The take-rate pipeline with six hours in its window and a commit every 10 s: lakehouse and Structured Streaming.

Latency is from a raw commit until `take_rate` counts all of its impressions and plays.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable

from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.sides import batch, ours, streaming
from benchmarks.sides.events import HOUR, Events, instant
from benchmarks.sides.feed import INTERVAL, Feed, Schedule, Watch
from benchmarks.sides.harness import COMPARED, scratch_lake
from benchmarks.sides.running import Running

_HISTORY = 6 * HOUR + 600
SIDES: dict[str, Callable[[str], Running]] = {
    "lakehouse": lambda namespace: ours.start("take_rate", namespace),
    "streaming": lambda namespace: streaming.start("live", namespace),
}


class Live:
    def __init__(self, spark: SparkSession, rate: float, schedule: Schedule) -> None:
        self._spark, self._schedule = spark, schedule
        self._feed, events = Feed(*(f"raw.{name}" for name in batch.KEYS)), Events(spark, rate)
        events.create()
        ends = [_HISTORY + number * INTERVAL for number in range(schedule.last + 1)]
        for start, end in zip([0, *ends], ends, strict=False):
            events.append(start, end)
            self._feed.mark()
        raw = (batch.clean(spark.table(f"raw.{name}"), key) for name, key in batch.KEYS.items())
        pairs = batch.attribute(*raw).localCheckpoint()
        self._rates = _sorted(batch.take_rate(pairs))
        totals = [_before(pairs, column, ends) for column in ("event_time", "event_time_right")]
        self._totals = list(zip(*totals, strict=True))

    def measure(self, name: str) -> dict[str, float]:
        schedule, totals, watch = self._schedule, self._totals, Watch(f"{name}.take_rate", _sums)
        self._feed.publish(0)
        with SIDES[name](name) as side:
            side.wait_until(lambda: watch.has(*totals[0]))
            published, cores = schedule.play(side, self._feed.publish)
            side.wait_until(lambda: watch.has(*totals[-1]))
        if _sorted(self._spark.table(f"{name}.take_rate")) != self._rates:
            raise SystemExit(f"The take rates of {name} are not those of the batch query.")
        waits = {number: round(watch.first_had(*totals[number]) - at, 1) for number, at in published.items()}
        print(f"{name}: {list(waits.values())}", file=sys.stderr)
        rounds = [[waits[number] for number in numbers] for numbers in schedule.measured]
        return {
            "latency_seconds": round(statistics.median(map(statistics.median, rounds)), 1),
            "greatest_latency_seconds": max(map(max, rounds)),
            "cores": cores,
        }


def _before(rows: DataFrame, time: str, ends: list[int]) -> tuple[int, ...]:
    return tuple(rows.agg(*(F.count_if(F.col(time) < instant(end)) for end in ends)).collect()[0])


def _sorted(rates: DataFrame) -> list[tuple[object, ...]]:
    return sorted(map(tuple, rates.select(*COMPARED["take_rate"]).collect()))


def _sums(table: Table, snapshot: Snapshot) -> list[int]:
    rows = table.scan(snapshot_id=snapshot.snapshot_id, selected_fields=("impressions", "plays")).to_arrow()
    return [sum(column.to_pylist()) for column in rows.columns]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=400, help="impressions a second")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with scratch_lake() as spark:
        live = Live(spark, given.rate, Schedule(warm_up=18, rounds=given.rounds, in_round=5))
        sides = {name: live.measure(name) for name in given.sides}
    figures = {"rate": given.rate, **sides}
    if sides.keys() == SIDES.keys():
        for key, figure in {"latency_over_streaming": "latency_seconds", "cpu_over_streaming": "cores"}.items():
            figures[key] = round(sides["lakehouse"][figure] / sides["streaming"][figure], 2)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
