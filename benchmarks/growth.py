"""How time grows with data, under the default heap: a replay, and a live batch of the join, at 1 and 10 times."""

import argparse
import json
import statistics

from pyspark.sql import SparkSession

from benchmarks import replay
from benchmarks.sides import batch, ours
from benchmarks.sides.events import HOUR, Events, instant
from benchmarks.sides.harness import drop, scratch_lake
from lakehouse.runtime.batch import Commit
from lakehouse.runtime.listener import Listener

_HISTORY = 7 * HOUR
_INTERVAL, _BATCHES, _WARM_UP = 10, 9, 5


class JoinTimes(Listener):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def committed(self, commit: Commit) -> None:
        if commit.table.name.endswith("attributions"):
            self.seconds.append(commit.seconds)


def live_join_seconds(spark: SparkSession, window: int) -> float:
    """The median batch of the join, with `window` impressions in its six hours and ten seconds of new ones."""
    events, times = Events(spark, window / (6 * HOUR)), JoinTimes()
    tables = [table for table in ours.take_rate("live").tables if not table.name.endswith("take_rate")]
    events.create()
    events.append(0, _HISTORY)
    ours.catch_up(tables)
    for start in range(_HISTORY, end := _HISTORY + (_WARM_UP + _BATCHES) * _INTERVAL, _INTERVAL):
        events.append(start, start + _INTERVAL)
        ours.catch_up(tables, times)
    require_right_plays(spark, end - 60)
    for namespace in ("raw", "live"):
        drop(namespace)
    return round(statistics.median(times.seconds[-_BATCHES:]), 2)


def require_right_plays(spark: SparkSession, before: int) -> None:
    shown, played = (batch.clean(spark.table(f"raw.{name}"), key) for name, key in batch.KEYS.items())
    expected, stored = (
        rows.where(rows.event_time_right < instant(before))
        .selectExpr("count(*)", "bit_xor(xxhash64(impression_id, playback_id))")
        .first()
        for rows in (batch.attribute(shown, played), spark.table("live.attributions"))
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
        joins = [live_join_seconds(spark, size // 8) for size in sizes]
    figures = {
        "impressions": sizes,
        "replay_seconds": replays,
        "replay_growth": round(replays[1] / replays[0], 2),
        "impressions_in_window": [size // 8 for size in sizes],
        "live_join_seconds": joins,
        "live_join_growth": round(joins[1] / joins[0], 2),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
