"""The program that wrote `format_1.tar.xz`: a table of each kind, stopped with work under way.

The declarations stand for a user's, so they must not change, and the archive is never written again.
A new format gets a module and an archive of its own.
"""

from pathlib import Path

import pyarrow as pa

import lakehouse as lh
from lakehouse.operations.backfill import Backfill
from lakehouse.storage.commits import claims, fence
from tests.compatibility.archives import pack
from tests.support.lake import at, hours, row

ARCHIVE = Path(__file__).with_suffix(".tar.xz")
HOME = Path("/tmp/lakehouse-format-1")  # Iceberg stores absolute paths

_EVENTS = {"schema": "id string, key string, t timestamp", "event_time": "t", "partition": "hour"}
shown = lh.source("raw.shown", lh.Files("shown"), **_EVENTS, retention="3h")
played = lh.external("shop.played", event_time="t", partition="hour")
names = lh.reference("raw.names", lh.Files("names"), schema="key string, name string", key="key")
clean = lh.by_row("clean.shown", shown, lookups={"names": names}, dedupe_by="id", expect={"keyed": "key IS NOT NULL"})(
    "SELECT * FROM rows LEFT JOIN names USING (key)"
)
joined = lh.interval_join("features.joined", clean, played, key="key", after="1h", how="left", match="first")
counts = lh.aggregate(
    "features.counts",
    key="key",
    window="1h",
    metrics={"shown": lh.count(clean), "plays": lh.count(joined, "id_right"), "length": lh.mean(played, "seconds")},
)
earlier = lh.by_time("features.earlier", inputs={"rows": played}, before="1h", event_time="t")(
    "SELECT id, t, count(*) OVER (ORDER BY t RANGE INTERVAL 1 HOUR PRECEDING) AS n FROM rows"
)
totals = lh.by_key("features.totals", inputs={"rows": counts}, key="key")(
    "SELECT key, sum(shown) AS shown, sum(plays) AS plays FROM rows GROUP BY key"
)
TABLES = [shown, names, clean, joined, counts, earlier, totals]

PLAYS = pa.schema({"id": pa.string(), "key": pa.string(), "t": pa.timestamp("us", "UTC"), "seconds": pa.int64()})


def play(lake, *rows):
    lake.iceberg(played).append(pa.Table.from_pylist(list(rows), PLAYS))


def write(lake):
    lake.store.catalog.create_namespace("shop")
    lake.store.catalog.create_table(played.name, PLAYS)
    lake.land("names", "key,name\nk,Kay\n", "names.csv")
    lake.land("shown", [row("s0", at(0)), row("s4", at(4), extra=1), row("keyless", at(4), None), "broken"], "1.jsonl")
    lake.land("shown", b"not parquet", "refused.parquet")
    play(lake, row("p0", at(0, 30), seconds=10), row("p4", at(4, 30), seconds=20))
    lake.run(*TABLES)
    lake.land("shown", [row("s6", at(6)), row("s4", at(4))], "2.jsonl")
    play(lake, row("p6", at(6), "other", seconds=30))
    lake.run(*TABLES)
    lake.maintain()
    lake.run(*TABLES)
    Backfill(lake.context, [joined], hours(4, 5)).request()
    claims.renew(lake.store, joined.name, claims.Claim("dead", hours(4, 5)))
    fence.open_branch(lake.store, lake.store.load(clean.name), fence.new_batch_id())
    pack(HOME, ARCHIVE)
