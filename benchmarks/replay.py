"""Cleans, joins and aggregates 48 hours from raw Iceberg tables: lakehouse, batch queries and two stream engines."""

import argparse
import json
from collections.abc import Callable, Mapping

from pyspark.sql import SparkSession

from benchmarks.sides import batch, flink, ours, streaming
from benchmarks.sides.events import HOUR, Events, instant
from benchmarks.sides.harness import drop, scratch_lake, take_turns

SPAN = 48 * HOUR


def measure(
    spark: SparkSession, sides: Mapping[str, Callable[[str], None]], impressions: int, rounds: int
) -> dict[str, float]:
    events = Events(spark, impressions / SPAN)
    events.create()
    for start in range(0, SPAN, 6 * HOUR):
        events.append(start, start + 6 * HOUR)
    events.append_last_word(after=SPAN)
    seconds = take_turns(spark, sides, instant(SPAN), rounds)
    drop("raw")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=4_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with scratch_lake() as spark, flink.replaying() as in_flink:
        sides = {"lakehouse": ours.replay, "batch": batch.replay, "streaming": streaming.replay, "flink": in_flink}
        measure(spark, sides, given.impressions // 10, rounds=1)  # to warm up
        seconds = measure(spark, sides, given.impressions, given.rounds)
    figures = {
        "impressions": given.impressions,
        **{f"{side}_seconds": median for side, median in seconds.items()},
        "speedup_over_streaming": round(seconds["streaming"] / seconds["lakehouse"], 2),
        "speedup_over_flink": round(seconds["flink"] / seconds["lakehouse"], 2),
        "time_over_batch": round(seconds["lakehouse"] / seconds["batch"], 2),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
