"""How time grows with data, under the default heap: a replay, and a live batch of the join, at 1 and 10 times.

The join's window comes to ten times its rows in two ways: by a faster stream, and by being longer.
"""

import argparse
import json
import statistics

from pyspark.sql import SparkSession

from benchmarks import replay
from benchmarks.sides import batch, ours
from benchmarks.sides.events import HOUR, Events, instant
from benchmarks.sides.feed import INTERVAL
from benchmarks.sides.harness import drop, scratch_lake
from lakehouse.runtime.listener import Listener
from lakehouse.writing.batch import Commit

_BATCHES, _WARM_UP = 9, 5


class JoinTimes(Listener):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def committed(self, commit: Commit) -> None:
        if commit.table.name.endswith("attributions"):
            self.seconds.append(commit.seconds)


def live_join_seconds(spark: SparkSession, rate: float, hours: int) -> float:
    """The median batch of the join, with a full window of `hours` and ten seconds of new rows."""
    events, times, history = Events(spark, rate), JoinTimes(), (hours + 1) * HOUR
    tables = [table for table in ours.take_rate("live", hours).tables if not table.name.endswith("take_rate")]
    events.create()
    events.append(0, history)
    ours.catch_up(tables)
    for start in range(history, end := history + (_WARM_UP + _BATCHES) * INTERVAL, INTERVAL):
        events.append(start, start + INTERVAL)
        ours.catch_up(tables, times)
    require_right_plays(spark, hours, end - 60)
    for namespace in ("raw", "live"):
        drop(namespace)
    return round(statistics.median(times.seconds[-_BATCHES:]), 2)


def require_right_plays(spark: SparkSession, hours: int, before: int) -> None:
    shown, played = (batch.clean(spark.table(f"raw.{name}"), key) for name, key in batch.KEYS.items())
    expected, stored = (
        rows.where(rows.event_time_right < instant(before))
        .selectExpr("count(*)", "bit_xor(xxhash64(impression_id, playback_id))")
        .first()
        for rows in (batch.attribute(shown, played, hours), spark.table("live.attributions"))
    )
    if expected != stored:
        raise SystemExit(f"The live join gives {stored}, and the batch query {expected}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=4_000_000, help="in the 48 hours, at 1 time")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    sizes = [given.impressions, 10 * given.impressions]
    with scratch_lake() as spark:
        sides = {"lakehouse": ours.replay}
        replay.measure(spark, sides, given.impressions // 10, rounds=1)  # to warm up
        replays = [replay.measure(spark, sides, size, given.rounds)["lakehouse"] for size in sizes]
        rate = given.impressions / replay.SPAN
        windows = {"base": (rate, 6), "ten_times_the_rate": (10 * rate, 6), "ten_times_the_hours": (rate, 60)}
        joins = {name: live_join_seconds(spark, *window) for name, window in windows.items()}
    figures = {
        "impressions": sizes,
        "replay_seconds": replays,
        "replay_growth": round(replays[1] / replays[0], 2),
        "impressions_in_window": [size // 8 for size in sizes],
        "live_join_seconds": joins,
        "live_join_growth": round(max(joins.values()) / joins["base"], 2),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
