"""Chains of five tables. It uses only public names, so that any release can load it."""

import os

from pyspark.sql import functions as F

import lakehouse as lh


def chain(number):
    """A source, two by_row tables, an aggregate and a by_key table."""
    raw = lh.source(
        f"raw.orders_{number}",
        lh.Files(f"orders_{number}"),
        schema="id string, shop string, amount long, placed_at timestamp",
        event_time="placed_at",
        watermark_delay="30s",
    )
    clean = lh.by_row(f"clean.orders_{number}", raw, dedupe_by="id", expect={"positive": "amount > 0"})(lambda r: r)
    priced = lh.by_row(f"priced.orders_{number}", clean)(lambda rows: rows.withColumn("cents", 100 * F.col("amount")))
    hourly = lh.aggregate(
        f"hourly.orders_{number}",
        key="shop",
        window="1h",
        metrics={"orders": lh.count(priced), "cents": lh.sum(priced, "cents")},
    )
    totals = lh.by_key(f"totals.orders_{number}", inputs={"hourly": hourly}, key="shop")(
        lambda hourly: hourly.groupBy("shop").agg(F.sum("orders").alias("orders"), F.sum("cents").alias("cents"))
    )
    return [raw, clean, priced, hourly, totals]


def defs():
    return lh.definitions([chain(number)[-1] for number in range(int(os.environ["CHAINS"]))], start="2026-01-01")
