"""The take-rate pipeline at one rate, with six hours in its window and a commit every 10 s.

Latency is from a raw commit until `take_rate` counts all of its impressions and plays.
"""

import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import ManifestContent
from pyiceberg.table.snapshots import Snapshot
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.sides import batch, flink, ours, streaming
from benchmarks.sides.events import HOUR, Events, instant
from benchmarks.sides.feed import INTERVAL, Feed, Schedule, Watch
from benchmarks.sides.harness import drop
from benchmarks.sides.running import Running

HISTORY = 6 * HOUR + 600
LOADING = 4
"""The first live commits are part of loading. lakehouse makes its copies then, and Flink's watermark catches up."""

SCHEDULE = Schedule(warm_up=9, rounds=3, in_round=5, after=2)
SIDES: dict[str, Callable[[str, int], Running]] = {
    "lakehouse": lambda namespace, _: ours.start("take_rate", namespace),
    "lakehouse_sql": lambda namespace, _: ours.start("take_rate_in_sql", namespace),
    "streaming": lambda namespace, _: streaming.start("live", namespace),
    "flink": flink.start_live,
}
"""How each side starts, given its namespace and the rate."""


class Result(NamedTuple):
    latency_seconds: float
    last_round_seconds: float
    greatest_latency_seconds: float
    cores: float
    loading_seconds: int
    """How long the side took to fill its window, and for the commits of `LOADING`."""


class Live:
    def __init__(self, spark: SparkSession, rate: int, schedule: Schedule) -> None:
        self._spark, self._rate, self._schedule = spark, rate, schedule
        ends = [HISTORY + number * INTERVAL for number in range(LOADING + schedule.last + 1)]
        self._feed = write_feed(events := Events(spark, rate), ends)
        outcomes = events.outcomes(ends[-1])
        self._rates = _take_rates(outcomes)
        self._totals = list(zip(*(_totals(outcomes, column, len(ends)) for column in ("shown", "played")), strict=True))

    def measure(self, name: str) -> Result:
        schedule, totals, namespace = self._schedule, self._totals, f"{name}_{self._rate}"
        watch, started = _watch(table := f"{namespace}.take_rate"), self._feed.publish(0)
        with SIDES[name](namespace, self._rate) as side:
            for number in range(LOADING + 1):
                if number:
                    self._feed.publish(number)
                side.wait_until(partial(watch.has, *totals[number]), patience=HISTORY, every=INTERVAL / 2)
                side.wait_until(partial(_is_quiet, side), patience=HISTORY)
            loading = round(time.time() - started)
            published, cores = schedule.play(side, lambda number: self._feed.publish(LOADING + number))
            side.wait_until(partial(watch.has, *totals[-1]), every=INTERVAL / 2)
        stored = self._spark.table(table).select("window_start", "title_id", "impressions", "plays", "take_rate")
        if sorted((row[0].astimezone(UTC), *row[1:]) for row in stored.collect()) != self._rates:
            raise SystemExit(f"The take rates of {name} are not those of the events.")
        waits = {number: round(watch.first_had(*totals[LOADING + number]) - at, 1) for number, at in published.items()}
        print(f"{name} at {self._rate}: {cores} cores, {list(waits.values())}", file=sys.stderr)
        drop(namespace)
        rounds = [[waits[number] for number in numbers] for numbers in schedule.measured]
        medians = [statistics.median(latencies) for latencies in rounds]
        return Result(statistics.median(medians), medians[-1], max(map(max, rounds)), cores, loading)


def _is_quiet(side: Running) -> bool:
    """Flink may have counted every row, and still have minutes of timers to fire."""
    return side.cores_over(INTERVAL) < 0.5


def _watch(table: str) -> Watch:
    """Counts only grow, so each key's greatest are its current ones, and no delete file need be read.

    Flink writes thousands of those. Applying them at every look would take much of the machine from it.
    """
    io, key, counts = PyArrowFileIO(), ["window_start", "title_id"], ["impressions", "plays"]
    read = cache(partial(pq.read_table, columns=key + counts, partitioning=None))

    def sums(snapshot: Snapshot) -> list[int]:
        manifests = [one for one in snapshot.manifests(io) if one.content == ManifestContent.DATA]
        files = [read(entry.data_file.file_path) for one in manifests for entry in one.fetch_manifest_entry(io)]
        if not files:
            return [0, 0]
        rows = pa.concat_tables(files, promote_options="default")  # Spark marks some columns as required.
        greatest = rows.group_by(key).aggregate([(count, "max") for count in counts])
        return [pc.sum(greatest[f"{count}_max"]).as_py() or 0 for count in counts]

    return Watch(table, sums)


def write_feed(events: Events, ends: Sequence[int]) -> Feed:
    """Writes the history as commit 0, and then a commit up to each of the other `ends`."""
    feed = Feed(*(f"raw.{name}" for name in batch.KEYS))
    events.create()
    for start, end in pairwise([*range(0, HISTORY, HOUR // 2), HISTORY]):
        events.append(start, end)
    feed.mark()
    live = {name: rows.localCheckpoint() for name, rows in events.between(HISTORY, ends[-1]).items()}
    for start, end in pairwise(map(instant, ends)):
        for name, rows in live.items():
            rows.where((rows.event_time >= start) & (rows.event_time < end)).writeTo(name).append()
        feed.mark()
    return feed


def _take_rates(outcomes: DataFrame) -> list[tuple[object, ...]]:
    hours = outcomes.selectExpr(f"shown div {HOUR * 1000} AS hour", "title_id", "played")
    counts = hours.groupBy("hour", "title_id").agg(F.count("*"), F.count("played")).collect()
    return sorted((instant(hour * HOUR), title, shown, played, played / shown) for hour, title, shown, played in counts)


def _totals(outcomes: DataFrame, column: str, commits: int) -> list[int]:
    """How many rows have a time in this column by each commit."""
    commit = f"greatest(0, floor(({column} - {HISTORY * 1000}) / {INTERVAL * 1000}) + 1)"
    counts = Counter(dict(outcomes.dropna(subset=column).groupBy(F.expr(commit)).count().collect()))
    return list(accumulate(counts[number] for number in range(commits)))
