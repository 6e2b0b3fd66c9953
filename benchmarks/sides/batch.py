"""The steps as plain batch queries. The streaming side is made of the same parts."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.sides.events import create_like

KEYS = {"impressions": "impression_id", "playbacks": "playback_id"}


def clean(rows: DataFrame, key: str) -> DataFrame:
    return rows.where("title_id IS NOT NULL").dropDuplicates([key, "event_time"])


def attribute(shown: DataFrame, played: DataFrame, hours: int = 6) -> DataFrame:
    on = f"""s.profile_id = p.profile_id AND s.title_id = p.title_id
        AND p.event_time BETWEEN s.event_time AND s.event_time + INTERVAL {hours} HOURS"""
    pairs = shown.alias("s").join(played.alias("p"), F.expr(on), "left")
    # By way of a number, since a stream may carry only one event time.
    return pairs.selectExpr("s.*", "playback_id", "timestamp_micros(unix_micros(p.event_time)) AS event_time_right")


def take_rate(attributions: DataFrame) -> DataFrame:
    counts = attributions.groupBy(F.window("event_time", "1 hour"), "title_id").agg(
        F.count("*").alias("impressions"), F.count("playback_id").alias("plays")
    )
    return counts.selectExpr(
        "window.start AS window_start", "title_id", "impressions", "plays", "plays / impressions AS take_rate"
    )


def replay(namespace: str) -> None:
    spark = SparkSession.active()

    def write(name: str, rows: DataFrame) -> DataFrame:
        create_like(table := f"{namespace}.{name}", rows)
        rows.writeTo(table).append()
        return spark.table(table)

    shown, played = (write(name, clean(spark.table(f"raw.{name}"), key)) for name, key in KEYS.items())
    write("take_rate", take_rate(write("attributions", attribute(shown, played))))
