"""Which of New York's flights of 2013 left within six hours of their scheduled time, and which within one."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import lakehouse as lh

FILES = lh.Files("flights", options={"nullValue": "NA"})
SCHEMA = "carrier string, flight int, origin string, dest string, time_hour timestamp, minute int, dep_delay int"
KEY = ["carrier", "flight", "origin"]


def as_scheduled(rows: DataFrame) -> DataFrame:
    return rows.select(*KEY, "dest", F.timestamp_add("MINUTE", "minute", "time_hour").alias("scheduled_at"))


def as_departed(rows: DataFrame) -> DataFrame:
    """A cancelled flight has no delay, and never departs."""
    departed_at = F.timestamp_add("MINUTE", F.col("minute") + F.col("dep_delay"), "time_hour")
    return rows.where("dep_delay IS NOT NULL").select(*KEY, departed_at.alias("departed_at"))


scheduled = lh.source(
    "raw.scheduled", FILES, schema=SCHEMA, parse=as_scheduled, event_time="scheduled_at", watermark_delay="1h"
)
departed = lh.source(
    "raw.departed", FILES, schema=SCHEMA, parse=as_departed, event_time="departed_at", watermark_delay="1h"
)

within_six_hours = lh.interval_join(
    "flights.within_six_hours", scheduled, departed, key=KEY, after="6h", how="left", match="first"
)
within_an_hour = lh.interval_join(
    "flights.within_an_hour", scheduled, departed, key=KEY, after="1h", how="left", match="first"
)

daily = lh.aggregate(
    "flights.daily",
    key=["origin"],
    window="1d",
    timezone="America/New_York",
    metrics={
        "scheduled": lh.count(scheduled),
        "within_six_hours": lh.count(within_six_hours, "departed_at"),
        "within_an_hour": lh.count(within_an_hour, "departed_at"),
    },
    derive={"share_within_an_hour": "within_an_hour / scheduled"},
)

weather = lh.source(
    "raw.weather",
    lh.Files("weather", options={"nullValue": "NA"}),
    schema="origin string, time_hour timestamp, temp double, visib double",
    event_time="time_hour",
)
with_weather = lh.interval_join(
    "flights.with_weather",
    scheduled,
    weather,
    key="origin",
    before="2d",  # longer than any gap in the reports
    how="left",
    match="last",
    description="Each flight with the latest weather report at its airport when it was due to leave.",
)

defs = lh.definitions([daily, with_weather], start="2013-01-01")
