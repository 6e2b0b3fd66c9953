"""The project of the stored lake. Its rows were written before a fix, and `defs` is the project after it."""

import dagster as dg

import lakehouse as lh

_EVENTS = {"event_time": "t", "partition": "hour"}
_SCHEMA = "id string, key string, t timestamp"


def declare(fixed):
    options = {"timestampFormat": "dd.MM.yyyy HH:mm", "encoding": "iso-8859-2"} if fixed else None
    shown = lh.source("raw.shown", lh.Files("shown", options=options), schema=_SCHEMA, since="2026-03-01", **_EVENTS)
    topic = lh.Kafka("played", dg.EnvVar("KAFKA_SERVERS"))
    played = lh.source("raw.played", topic, schema=f"{_SCHEMA}, seconds bigint", **_EVENTS)
    names = lh.reference("raw.names", lh.Files("names"), schema="key string, name string", key="key")
    refunds = lh.external("shop.refunds", **_EVENTS)

    expect = {"real": "id IS NOT NULL" if fixed else "id != 'test'"}
    clean = lh.by_row("clean.shown", shown, lookups={"names": names}, dedupe_by="id", expect=expect)(
        f"SELECT {'lower(id)' if fixed else 'id'} AS id, key, t, name FROM rows LEFT JOIN names USING (key)"
    )
    joined = lh.interval_join("features.joined", clean, played, key="key", after="1h", how="left", match="first")
    counts = lh.aggregate(
        "features.counts",
        key="key",
        window="1h",
        metrics={
            "shown": lh.count(clean),
            "plays": lh.count(joined, "id_right"),
            "total": lh.sum(played, "seconds"),
            "least": lh.min(played, "seconds"),
            "most": lh.max(played, "seconds"),
            "mean": lh.mean(played, "seconds"),
        },
        derive={"rate": "plays / shown"},
    )
    earlier = lh.by_time("features.earlier", inputs={"rows": refunds}, before="1h")(
        "SELECT id, t, count(*) OVER (ORDER BY t RANGE INTERVAL 1 HOUR PRECEDING) AS n FROM rows"
    )
    totals = lh.by_key("features.totals", inputs={"rows": counts}, key="key")(
        "SELECT key, sum(shown) AS shown, sum(plays) AS plays FROM rows GROUP BY key"
    )
    return {table.name: table for table in (shown, played, names, refunds, clean, joined, counts, earlier, totals)}


defs = lh.definitions(declare(fixed=True).values(), start="2026-03-01")
