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

TAKE_RATE = """
    SELECT date_trunc('HOUR', event_time) AS window_start, title_id, count(*) AS impressions,
           count_if(was_played) AS plays, count_if(was_played) / count(*) AS take_rate
    FROM (
        SELECT *, EXISTS (
            SELECT 1 FROM playbacks p WHERE p.profile_id = i.profile_id AND p.title_id = i.title_id
                AND p.event_time BETWEEN i.event_time AND i.event_time + INTERVAL 6 HOURS) AS was_played
        FROM impressions i)
    GROUP BY ALL"""
_HAS_TITLE = {"has_title": "title_id IS NOT NULL"}


def take_rate(namespace: str, hours: int = 6) -> lh.Pipeline:
    def cleaned(name: str, key: str) -> lh.Table:
        return lh.by_row(f"{namespace}.{name}", _raw(name), dedupe_by=key, expect=_HAS_TITLE)(_unchanged)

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


def take_rate_in_sql(namespace: str) -> lh.Pipeline:
    """The README's query, over the same cleaning as queries. It stores no attributions."""
    inputs = {name: cleaned_in_sql(namespace, name) for name in ("impressions", "playbacks")}
    return lh.Pipeline([lh.query(f"{namespace}.take_rate", TAKE_RATE, inputs=inputs)], start=START)


def cleaned_in_sql(namespace: str, name: str) -> lh.Table:
    return lh.query(f"{namespace}.{name}", "SELECT DISTINCT * FROM raw", inputs={"raw": _raw(name)}, expect=_HAS_TITLE)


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


def _raw(name: str) -> lh.Table:
    return lh.external(f"raw.{name}", event_time="event_time", watermark_delay="30s", partition="hour")


def _unchanged(rows: DataFrame) -> DataFrame:
    return rows
