"""Take rate: the share of a title's impressions that lead to a play. Also visits, trends and a training set."""

from datetime import timedelta

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

import lakehouse as lh
from assets.cleaned import impressions, playbacks
from assets.raw import titles

TREND_STEP = timedelta(minutes=10)

attributions = lh.interval_join(
    "features.attributions",
    impressions,
    playbacks,
    key=["profile_id", "title_id"],
    before="0s",
    after="6h",
    how="left",
    match="first",
    description="Each impression with its first play within six hours, or with none once they have passed.",
)

take_rate = lh.aggregate(
    "features.take_rate",
    key=["title_id"],
    window="1h",
    # Impressions are counted as they come, without waiting six hours for their attribution.
    metrics={"impressions": lh.count(impressions), "plays": lh.count(attributions, "playback_id")},
    derive={"take_rate": "plays / impressions"},
    max_lag="370m",  # the six hours of attribution, and ten minutes more
    description="For each title and hour: impressions, those that led to a play, and their ratio.",
)


# These three move at most every 30 s, which leaves Spark to take rate.
@lh.by_key("features.title_totals", inputs={"hourly": take_rate, "titles": titles}, key=["title_id"], every="30s")
def title_totals(hourly: DataFrame, titles: DataFrame) -> DataFrame:
    """Each title's impressions, plays and take rate over all time, with its current genre."""
    totals = hourly.groupBy("title_id").agg(F.sum("impressions").alias("impressions"), F.sum("plays").alias("plays"))
    return totals.withColumn("take_rate", F.try_divide("plays", "impressions")).join(titles, "title_id", "left")


trending = lh.by_time(
    "features.trending",
    inputs={"plays": playbacks},
    before="1h",
    event_time="window_end",
    every="30s",
    description="Every ten minutes: each title's plays in the hour before, and its share of all plays.",
)(f"""
    SELECT *, plays / sum(plays) OVER (PARTITION BY window_end) AS share
    FROM (
        SELECT window.end AS window_end, title_id, count(*) AS plays
        FROM plays
        GROUP BY window(event_time, '1 hour', '{TREND_STEP.seconds} seconds'), title_id
    )
""")


# The model's training set. Each column is as it was known when the impression was shown.
with_trend = lh.as_of_join(
    "features.with_trend",
    attributions,
    trending,
    key="title_id",
    # A title without plays has no row for a window, and must not keep its share of the one before.
    within=TREND_STEP - timedelta(microseconds=1),
    every="30s",
    description="Each impression with its title's share of plays in the last window that had closed.",
)

examples = lh.trailing(
    "features.examples",
    with_trend,
    key="profile_id",
    over="1h",
    metrics={"profile_plays": lh.count(playbacks)},
    every="30s",
    description="Each impression with its trend, and with how much its profile had just played.",
)


@lh.by_time(
    "features.visits",
    inputs={"shown": impressions},
    before="4h",
    after="4h",
    event_time="started_at",
    every="30s",
    # A lag may look back any distance. That none matters beyond four hours follows from the cuts, which no plan shows.
    unchecked=True,
)
def visits(shown: DataFrame) -> DataFrame:
    """A profile's impressions, until there is none for over 30 minutes. A visit lasts less than four hours.

    One that has gone on through a whole two-hour block of the clock is cut at that block's end. Counting from
    its start instead would make each cut depend on the one before, and so on back without limit.
    """
    in_order = Window.partitionBy("profile_id").orderBy("event_time", "impression_id")
    seconds = F.col("event_time").cast("decimal(20,6)")
    block = F.floor(seconds / 7200)
    after_a_gap = F.coalesce(seconds - F.lag(seconds).over(in_order) > 1800, F.lit(True))
    rows = shown.withColumns({"after_a_gap": after_a_gap, "opens_block": block > F.lag(block).over(in_order)})
    too_long = F.col("opens_block") & (F.max(F.when(F.col("after_a_gap"), block)).over(in_order) < block - 1)
    rows = rows.withColumn("starts", F.col("after_a_gap") | too_long)
    rows = rows.withColumn("started_at", F.max(F.when(F.col("starts"), F.col("event_time"))).over(in_order))
    return rows.groupBy("profile_id", "started_at").agg(
        F.max("event_time").alias("ended_at"), F.count("*").alias("impressions")
    )
