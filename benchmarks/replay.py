"""Cleans, joins and aggregates 48 hours from raw Iceberg tables: lakehouse, batch queries and the stream engines."""

import argparse
import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack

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
    parser.add_argument("--flink", action="store_true", help="as one more side, which takes longer than all the others")
    given = parser.parse_args()
    with scratch_lake() as spark, ExitStack() as stack:
        sides: dict[str, Callable[[str], None]] = {
            "lakehouse": ours.replay,
            "batch": batch.replay,
            "streaming": streaming.replay,
        }
        if given.flink:
            sides["flink"] = stack.enter_context(flink.replaying())
        measure(spark, sides, given.impressions // 10, rounds=1)  # to warm up
        seconds = measure(spark, sides, given.impressions, given.rounds)
    peers = [side for side in seconds if side not in ("lakehouse", "batch")]
    figures = {
        "impressions": given.impressions,
        **{f"{side}_seconds": median for side, median in seconds.items()},
        **{f"speedup_over_{peer}": round(seconds[peer] / seconds["lakehouse"], 2) for peer in peers},
        "time_over_batch": round(seconds["lakehouse"] / seconds["batch"], 2),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
