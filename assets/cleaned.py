"""Events without copies and without missing keys."""

from pyspark.sql import DataFrame

import lakehouse as lh
from assets.raw import raw_impressions, raw_playbacks, titles

HAS_KEYS = {"has_profile": "profile_id IS NOT NULL", "has_title": "title_id IS NOT NULL"}


@lh.by_row(
    "cleaned.impressions",
    raw_impressions,
    lookups={"titles": titles},
    dedupe_by=["impression_id"],
    expect=HAS_KEYS,
)
def impressions(rows: DataFrame, titles: DataFrame) -> DataFrame:
    """Each impression once, with its title's genre."""
    return rows.join(titles, "title_id", "left")


@lh.by_row("cleaned.playbacks", raw_playbacks, dedupe_by=["playback_id"], expect=HAS_KEYS)
def playbacks(rows: DataFrame) -> DataFrame:
    """Each playback once."""
    return rows
