"""The take-rate pipeline written as plain queries, against the same from hand-picked kinds: a replay, then batches."""

import argparse
import json
import time
from statistics import median

from pyspark.sql import SparkSession

import lakehouse as lh
from benchmarks.replay import SPAN, measure
from benchmarks.sides import ours
from benchmarks.sides.events import HOUR, Events, instant
from benchmarks.sides.harness import fingerprint, scratch_lake

ATTRIBUTIONS = """
    SELECT i.*, p.playback_id, p.event_time AS event_time_right
    FROM shown i LEFT JOIN played p ON p.profile_id = i.profile_id AND p.title_id = i.title_id
        AND p.event_time BETWEEN i.event_time AND i.event_time + INTERVAL 6 HOURS"""
TAKE_RATE = """
    SELECT date_trunc('hour', event_time) AS window_start, title_id, sum(shown) AS impressions, sum(played) AS plays,
           sum(played) / nullif(sum(shown), 0) AS take_rate
    FROM (SELECT event_time, title_id, 1 AS shown, 0 AS played FROM shown
          UNION ALL SELECT event_time, title_id, 0, int(playback_id IS NOT NULL) FROM attributions)
    GROUP BY ALL"""


def as_queries(namespace: str) -> list[lh.Table]:
    tables = {
        "shown": ours.cleaned_in_sql(namespace, "impressions"),
        "played": ours.cleaned_in_sql(namespace, "playbacks"),
    }
    tables["attributions"] = lh.query(f"{namespace}.attributions", ATTRIBUTIONS, inputs=tables)
    return lh.Pipeline([lh.query(f"{namespace}.take_rate", TAKE_RATE, inputs=tables)], start=instant(0)).tables


def live(spark: SparkSession, rate: float, batches: int) -> dict[str, float]:
    """The median seconds in which each side takes in ten more seconds of events, after seven hours of them."""
    events, sides = (
        Events(spark, rate),
        {"kinds": ours.take_rate("live_kinds").tables, "queries": as_queries("live_queries")},
    )
    events.create()
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for start, end in [(0, 7 * HOUR), *((7 * HOUR + 10 * n, 7 * HOUR + 10 * (n + 1)) for n in range(batches))]:
        events.append(start, end)
        for name, tables in sides.items():
            started = time.monotonic()
            ours.catch_up(tables)
            seconds[name].append(time.monotonic() - started)
    events.append_last_word(after=SPAN)
    for tables in sides.values():
        ours.catch_up(tables)
    if fingerprint(spark, "live_kinds", instant(SPAN)) != fingerprint(spark, "live_queries", instant(SPAN)):
        raise SystemExit("The sides disagree after the live batches.")
    return {name: round(median(times[batches // 3 :]), 2) for name, times in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"impressions": 4_000_000, "rounds": 3, "batches": 12}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    given = parser.parse_args()
    sides = {"kinds": ours.replay, "queries": lambda namespace: ours.catch_up(as_queries(namespace))}
    with scratch_lake() as spark:
        measure(spark, sides, given.impressions // 10, rounds=1)  # to warm up
        replay = measure(spark, sides, given.impressions, given.rounds)
        batch = live(spark, given.impressions / SPAN, given.batches)
    figures = {"replay_seconds": replay, "replay_over_kinds": round(replay["queries"] / replay["kinds"], 2)}
    figures |= {"batch_seconds": batch, "batch_over_kinds": round(batch["queries"] / batch["kinds"], 2)}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
