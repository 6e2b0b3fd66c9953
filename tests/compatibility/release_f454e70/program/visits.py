"""A small project, with arguments by position as the manual has them. FIXED stands for an edit of its code."""

import os

from pyspark.sql import functions as F

import lakehouse as lh

FIXED = "FIXED" in os.environ

raw = lh.source(
    "raw.visits",
    lh.Files("visits", "json", "*.jsonl", {"timestampFormat": "dd.MM.yyyy HH:mm"} if FIXED else None),
    schema="id string, key string, t timestamp",
    event_time="t",
    partition="hour",
    watermark_delay="30m",
)


@lh.by_row("clean.visits", raw, expect={"keyed": lh.warn("key IS NOT NULL"), "named": lh.fail("id IS NOT NULL")})
def clean(rows):
    """Visits, with their ids tidied."""
    return rows.select((F.upper if FIXED else F.trim)("id").alias("id"), "key", "t")


defs = lh.definitions([clean], start="2026-03-01")
