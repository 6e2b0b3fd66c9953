"""The steps as lakehouse tables, with the defaults."""

import sys
from collections.abc import Sequence

from pyspark.sql import DataFrame

import lakehouse as lh
from benchmarks.sides.events import START
from benchmarks.sides.feed import INTERVAL
from benchmarks.sides.messages import SCHEMA
from benchmarks.sides.running import Running
from lakehouse.cli.processes import free_port
from lakehouse.orchestration.resources import default_resources, open_context
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.scheduler import Scheduler


def take_rate(namespace: str, hours: int = 6) -> lh.Pipeline:
    def cleaned(name: str, key: str) -> lh.Table:
        raw = lh.external(f"raw.{name}", event_time="event_time", watermark_delay="30s", partition="hour")
        expect = {"has_title": "title_id IS NOT NULL"}
        return lh.by_row(f"{namespace}.{name}", raw, dedupe_by=key, expect=expect)(_unchanged)

    shown, played = cleaned("impressions", "impression_id"), cleaned("playbacks", "playback_id")
    attributions = lh.interval_join(
        f"{namespace}.attributions", shown, played, key=["profile_id", "title_id"], after=f"{hours}h", how="left"
    )
    rates = lh.aggregate(
        f"{namespace}.take_rate",
        key="title_id",
        window="1h",
        metrics={"impressions": lh.count(shown), "plays": lh.count(attributions, "playback_id")},
        derive={"take_rate": "plays / impressions"},
    )
    return lh.Pipeline([rates], start=START)


def catch_up(tables: Sequence[lh.Table], listener: Listener | None = None) -> None:
    """What `lakehouse run` does."""
    resources, pipeline = default_resources({}), lh.Pipeline(tables, start=START)
    with open_context(pipeline, resources["lake"], resources["pyspark"], resources["global_watermark"]) as context:
        scheduler = Scheduler(context, tables, listener)
        scheduler.catch_up()
        scheduler.failures.raise_any()


def replay(namespace: str) -> None:
    catch_up(take_rate(namespace).tables)


def hop(namespace: str, broker: str = "") -> lh.Pipeline:
    name, time = f"{namespace}.messages", {"event_time": "event_time", "partition": "hour"}
    if broker:
        table = lh.source(name, lh.Kafka(namespace, broker), schema=SCHEMA, every=f"{INTERVAL}s", **time)
    else:
        table = lh.by_row(name, lh.external(f"raw.{namespace}", **time))(_unchanged)
    return lh.Pipeline([table], start=START)


def start(work: str, *arguments: str) -> Running:
    """`lakehouse dev`, with Spark, Dagster's daemon and its web server. `work` names a function above."""
    command = [sys.executable, "-m", "lakehouse", "dev", "--module", f"{__package__}.definitions"]
    return Running("lakehouse", [*command, "--port", str(free_port())], BENCHMARK=" ".join([work, *arguments]))


def _unchanged(rows: DataFrame) -> DataFrame:
    return rows
