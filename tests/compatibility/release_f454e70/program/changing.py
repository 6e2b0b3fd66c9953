"""A database's log, with its current rows, its history, queries, features and a sink. EDITED stands for an edit."""

import json
import os
from pathlib import Path

import lakehouse as lh

EDITED = "EDITED" in os.environ

changes = lh.source(
    "raw.orders",
    lh.Files("orders", options={"decimalHandling": "string"}),
    envelope="debezium",
    schema="id long, customer string, total decimal(12,2)",
    truncates="quarantine",
)
orders = lh.latest("shop.orders", changes, key="id")
versions = lh.history("shop.versions", changes, key="id", track=["total"])
models = lh.queries("models/", tables=[orders])


@lh.sink("sinks.revenue", models["shop.revenue"])
def publish(changes, batch):
    with Path(os.environ["TARGET"]).open("a") as target:
        for row in changes.collect():
            print(json.dumps([batch, row._change, row.customer, int(row.revenue)]), file=target)


clicks = lh.source("raw.clicks", lh.Files("clicks"), schema="id long, at timestamp", event_time="at")
known = lh.query("shop.known", f"SELECT id, at FROM c WHERE id < {2 if EDITED else 9}", inputs={"c": clicks})
priced = lh.as_of_join(
    "shop.offers" if EDITED else "shop.priced",
    clicks,
    versions,
    key="id",
    **{"renamed_from": "shop.priced"} if EDITED else {},
)

defs = lh.definitions([known, priced, *([] if EDITED else [publish])], start="2026-03-01")
