"""The project of the stored lake. Its fingerprints are stored too, so what its functions and queries say must stay."""

import json

from pyspark.sql import functions as F

import lakehouse as lh
from tests.compatibility.release_f454e70 import HOME

DELIVERIES = HOME / "deliveries.jsonl"
OUTAGE = HOME / "outage"

_EVENTS = {"event_time": "t", "partition": "hour"}
shown = lh.source("raw.shown", lh.Files("shown"), schema="id string, key string, t timestamp", **_EVENTS)
played = lh.source(
    "raw.played",
    lh.Files("played"),
    schema="id string, key string, t timestamp, seconds int",
    parse="select id, key, t, abs(seconds) as seconds from rows",
    **_EVENTS,
)
names = lh.reference("raw.names", lh.Files("names"), schema="key string, name string", key="key")


@lh.by_row("clean.shown", shown, lookups={"names": names}, dedupe_by="id", expect={"keyed": "key is not null"})
def clean(rows, names):
    return rows.join(names, "key", "left").select("id", "key", "t", F.upper("name").alias("name"))


def doubled_by(sql):
    return lh.by_row("clean.doubled", played)(f"SELECT id, t, {sql} AS twice FROM rows")


doubled = doubled_by("seconds * 2")
joined = lh.interval_join("features.joined", clean, played, key="key", after="2h")
last_play = lh.as_of_join("features.last_play", clean, played, key="key")
habits = lh.trailing("features.habits", clean, key="key", over="6h", metrics={"seconds": lh.sum(played, "seconds")})
sketched = lh.aggregate(
    "features.sketched",
    key="key",
    window="1d",
    metrics={
        "lengths": lh.count_distinct(played, "seconds", approximate=True),
        "median": lh.percentile(played, "seconds", 0.5),
    },
)
daily = lh.query(
    "features.daily",
    "SELECT key, date_trunc('DAY', t) AS day, count(DISTINCT seconds) AS lengths FROM p GROUP BY ALL",
    inputs={"p": played},
)
longest = lh.query(
    "features.longest",
    """SELECT id, key, t FROM (
        SELECT *, row_number() OVER (PARTITION BY key, date_trunc('HOUR', t) ORDER BY seconds DESC) AS place FROM p
    ) WHERE place = 1""",
    inputs={"p": played},
)
both = lh.query(
    "features.both", "SELECT id, t FROM a UNION ALL SELECT upper(id), t FROM b", inputs={"a": clean, "b": played}
)

changes = lh.source(
    "raw.orders",
    lh.Files("orders"),
    envelope="debezium",
    schema="id long, customer string, day int, total decimal(10,2), details string",
)
orders = lh.latest("shop.orders", changes, key="id")
versions = lh.history("shop.versions", changes, key="id", track=["total"])
means = lh.query(
    "shop.means", "SELECT customer, avg(total) AS mean FROM orders GROUP BY customer", inputs={"orders": orders}
)
firsts = lh.query(
    "shop.firsts",
    """SELECT id, customer, name FROM (
        SELECT *, row_number() OVER (PARTITION BY customer ORDER BY day) AS place FROM orders
    ) JOIN names ON key = customer WHERE place = 1""",
    inputs={"orders": orders, "names": names},
)
(channels,) = lh.queries("models", tables=[orders])

# A diamond, with a sink on it.
grand = lh.query("shop.grand", "SELECT sum(total) AS grand FROM orders", inputs={"orders": orders})
shares = lh.query(
    "shop.shares",
    "SELECT id, int(100 * total / grand) AS percent FROM orders CROSS JOIN grand",
    inputs={"orders": orders, "grand": grand},
)


@lh.sink("sinks.shares", shares)
def publish(changes, batch):
    rows = sorted([row._change, row.id, row.percent] for row in changes.collect())
    with DELIVERIES.open("a") as file:
        print(json.dumps({"batch": batch, "rows": rows}), file=file)
    if OUTAGE.exists():
        raise ConnectionError("The target is down.")


TIMED = [doubled, joined, last_play, habits, sketched, daily, longest, both]
KEYED = [versions, means, firsts, channels, publish]
defs = lh.definitions([*TIMED, *KEYED], start="2026-03-01")
