"""Feature tables: what a live batch costs as a window or a history grows, and a training set against a range join."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import lakehouse as lh
from benchmarks.sides import ours
from benchmarks.sides.harness import drop, scratch_lake

MINUTE, HOUR, DAY = 60, 3600, 86_400
WINDOWS = {"1h": HOUR, "3d": 3 * DAY, "7d": 7 * DAY, "30d": 30 * DAY}
TRAINING_WINDOWS = ["1h", "7d", "30d"]
# At noon the edges of a window are half a day each, as they are on average.
NOW = int(datetime(2026, 6, 1, 12, tzinfo=UTC).timestamp())
USERS, HOT_USERS, HOT_SHARE = 100_000, 5, 0.02
_BATCHES, _WARM_UP, _BATCH_ROWS = 9, 4, 1000


def add(spark: SparkSession, table: str, rows: int, start: int, end: int, hot_share: float = 0) -> lh.Table:
    """Adds rows at even times and for random users to an Iceberg table, which it first creates."""

    def draw(what: str, below: int) -> str:
        return f"pmod(xxhash64('{table.partition('.')[2]} {what}', {start}, id), {below})"

    user = f"if({draw('hot', 10_000)} < {hot_share * 10_000}, {draw('user', HOT_USERS)}, {draw('user', USERS)})"
    frame = spark.range(rows).selectExpr(
        f"concat('u', {user}) AS user_id",
        f"timestamp_micros({start * 10**6} + id * {(end - start) * 10**6 // rows}) AS t",
        f"int({draw('cents', 10_000)}) AS cents",
    )
    spark.sql(f"CREATE NAMESPACE IF NOT EXISTS {table.partition('.')[0]}")
    spark.sql(f"CREATE TABLE IF NOT EXISTS {table} (user_id string, t timestamp, cents int) PARTITIONED BY (days(t))")
    frame.writeTo(table).append()
    return lh.external(table, event_time="t")


def trailing(name: str, labels: lh.Table, events: lh.Table, over: list[str]) -> lh.Table:
    metrics = {"n": lh.count(events), "spent": lh.sum(events, "cents"), "most": lh.max(events, "cents")}
    return lh.trailing(name, labels, key="user_id", over=over, metrics=metrics)


def range_join(spark: SparkSession, labels: str, events: str, over: list[str]) -> DataFrame:
    """One join for the longest window serves the shorter ones too."""
    metrics = [
        f"{function} FILTER (WHERE e.t >= l.t - INTERVAL {WINDOWS[window]} SECONDS) AS {name}_{window}"
        for name, function in (("n", "count(e.t)"), ("spent", "sum(e.cents)"), ("most", "max(e.cents)"))
        for window in over
    ]
    return spark.sql(f"""
        SELECT l.user_id, l.t, l.cents, {", ".join(metrics)} FROM {labels} l LEFT JOIN {events} e
        ON e.user_id = l.user_id AND e.t >= l.t - INTERVAL {WINDOWS[over[-1]]} SECONDS AND e.t < l.t
        GROUP BY l.user_id, l.t, l.cents""")


def require_equal(stored: DataFrame, expected: DataFrame) -> None:
    ours_, theirs = (
        rows.agg(F.count("*"), F.bit_xor(F.xxhash64(*rows.columns))).first() for rows in (stored, expected)
    )
    if ours_ != theirs or not (ours_ and ours_[0]):
        raise SystemExit(f"The table gives {ours_}, and the plain query {theirs}.")


def timed(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def live_seconds(tables: Mapping[str, lh.Table], land: Callable[[int, int], object]) -> dict[str, float]:
    """The median time to take in a minute of rows. The tables take turns at going first."""
    seconds: dict[str, list[float]] = {name: [] for name in tables}
    ours.catch_up(list(tables.values()))
    for batch in range(_WARM_UP + _BATCHES):
        land(NOW + batch * MINUTE, NOW + (batch + 1) * MINUTE)
        for name, table in sorted(tables.items(), reverse=batch % 2 == 1):
            seconds[name].append(timed(lambda: ours.catch_up([table])))  # noqa: B023
    print(f"live batches: { {name: [round(s, 2) for s in each] for name, each in seconds.items()} }", file=sys.stderr)
    return {name: round(statistics.median(each[_WARM_UP:]), 2) for name, each in seconds.items()}


def windows(spark: SparkSession, per_day: int) -> dict[str, float]:
    events = add(spark, "w.events", 32 * per_day, NOW - 32 * DAY, NOW, HOT_SHARE)
    labels = add(spark, "w.labels", _BATCH_ROWS, NOW - HOUR, NOW - MINUTE, HOT_SHARE)
    tables = {over: trailing(f"w.over_{over}", labels, events, [over]) for over in ("3d", "30d")}

    def land(start: int, end: int) -> None:
        add(spark, labels.name, _BATCH_ROWS, start - MINUTE, end - MINUTE)
        add(spark, events.name, max(2, per_day * MINUTE // DAY), start, end, HOT_SHARE)

    seconds = live_seconds(tables, land)
    for over, table in tables.items():
        require_equal(spark.table(table.name), range_join(spark, labels.name, events.name, [over]))
    drop("w")
    return seconds


def histories(spark: SparkSession, per_day: int) -> dict[str, float]:
    sales = add(spark, "h.sales", _BATCH_ROWS, NOW - HOUR, NOW)
    prices = {f"{n}d": add(spark, f"h.prices_{n}", n * per_day, NOW - n * DAY, NOW) for n in (10, 100)}
    tables = {days: lh.as_of_join(f"h.priced_{days}", sales, right, key="user_id") for days, right in prices.items()}

    def land(start: int, end: int) -> None:
        add(spark, sales.name, _BATCH_ROWS, start, end)
        for right in prices.values():
            add(spark, right.name, max(2, per_day * MINUTE // DAY), start, end)

    seconds = live_seconds(tables, land)
    for days, table in tables.items():
        expected = spark.sql(f"""
            SELECT l.*, max(r.t), max_by(r.cents, r.t) FROM {sales.name} l
            LEFT JOIN {prices[days].name} r ON r.user_id = l.user_id AND r.t <= l.t GROUP BY ALL""")
        require_equal(spark.table(table.name), expected.toDF(*"abcde"))
    drop("h")
    return seconds


def training_set(spark: SparkSession, count: int, hot_share: float, rounds: int) -> dict[str, float]:
    events = add(spark, "t.events", 5 * count, NOW - 60 * DAY, NOW, hot_share)
    labels = add(spark, "t.labels", count, NOW - 30 * DAY, NOW - HOUR, hot_share)

    def join(name: str) -> None:
        # More tasks than cores, so that the hot keys do not queue behind each other in one.
        usual = spark.conf.get(tasks := "spark.sql.shuffle.partitions") or ""
        spark.conf.set(tasks, "32")
        spark.conf.set(merging := "spark.sql.adaptive.coalescePartitions.enabled", "false")
        range_join(spark, labels.name, events.name, TRAINING_WINDOWS).writeTo(name).create()
        spark.conf.set(tasks, usual)
        spark.conf.unset(merging)

    sides = {
        "lakehouse": lambda name: ours.catch_up([trailing(name, labels, events, TRAINING_WINDOWS)]),
        "range_join": join,
    }
    seconds: dict[str, list[float]] = {side: [] for side in sides}
    for round_ in range(rounds):
        for side, build in sides.items():
            seconds[side].append(timed(lambda: build(f"t.{side}_{round_}")))  # noqa: B023
            print(f"{side}: {seconds[side][-1]:.1f} s for {count:,} labels", file=sys.stderr)
        require_equal(*(spark.table(f"t.{side}_{round_}") for side in sides))
    drop("t")
    return {side: round(statistics.median(each), 1) for side, each in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=int, default=1_000_000, help="in the training set, with 5 times the events")
    parser.add_argument("--per-day", type=int, default=200_000, help="events and prices, for the live batches")
    parser.add_argument("--rounds", type=int, default=1, help="of the training set, whose range join is slow")
    given = parser.parse_args()
    with scratch_lake() as spark:
        training_set(spark, given.labels // 20, HOT_SHARE, rounds=1)  # to warm up
        hot, even = (training_set(spark, given.labels, share, given.rounds) for share in (HOT_SHARE, 0))
        window, history = windows(spark, given.per_day), histories(spark, given.per_day)
    figures = {
        "live_seconds_by_window": window,
        "window_growth": round(window["30d"] / window["3d"], 2),
        "live_seconds_by_history": history,
        "history_growth": round(history["100d"] / history["10d"], 2),
        "training_seconds": hot,
        "speedup_over_range_join": round(hot["range_join"] / hot["lakehouse"], 2),
        "training_seconds_without_hot_keys": even,
        "speedup_without_hot_keys": round(even["range_join"] / even["lakehouse"], 2),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
