"""The steps as lakehouse tables, with nothing set that a user would not get."""

from collections.abc import Sequence

from pyspark.sql import DataFrame

import lakehouse as lh
from benchmarks.sides.events import START
from lakehouse.orchestration.resources import default_resources, open_context
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.runner import Runner


def declare(namespace: str) -> lh.Pipeline:
    def cleaned(name: str, key: str) -> lh.Table:
        raw = lh.external(f"raw.{name}", event_time="event_time", watermark_delay="30s", partition="hour")
        expect = {"has_title": "title_id IS NOT NULL"}
        return lh.by_row(f"{namespace}.{name}", raw, dedupe_by=key, expect=expect)(_unchanged)

    shown, played = cleaned("impressions", "impression_id"), cleaned("playbacks", "playback_id")
    attributions = lh.interval_join(
        f"{namespace}.attributions",
        shown,
        played,
        key=["profile_id", "title_id"],
        after="6h",
        how="left",
        match="first",
    )
    take_rate = lh.aggregate(
        f"{namespace}.take_rate",
        key="title_id",
        window="1h",
        metrics={"impressions": lh.count(shown), "plays": lh.count(attributions, "playback_id")},
        derive={"take_rate": "plays / impressions"},
    )
    return lh.Pipeline([take_rate], start=START)


def catch_up(tables: Sequence[lh.Table], listener: Listener | None = None) -> None:
    """What `lakehouse run` does."""
    resources, code = default_resources({}), lh.Pipeline(tables, start=START).code
    with open_context(tables, resources["lake"], resources["pyspark"], resources["global_watermark"], code) as context:
        runner = Runner(context, tables, listener)
        runner.catch_up()
        runner.failures.raise_any()


def replay(namespace: str) -> None:
    catch_up(declare(namespace).tables)


def _unchanged(rows: DataFrame) -> DataFrame:
    return rows
