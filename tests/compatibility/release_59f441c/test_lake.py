from collections import Counter

import pyarrow as pa
import pytest

from lakehouse.storage.records import record_of
from tests.compatibility.archives import at_home, unpack
from tests.compatibility.reading import by_table, column
from tests.compatibility.release_59f441c import FOLDER, HOME, LAKE
from tests.support.command import lakehouse
from tests.support.lake import Lake, at, parquet, row

pytestmark = pytest.mark.xdist_group("release_59f441c")

METRICS = ("key", "window_start", "shown", "plays", "rate", "total", "least", "most", "mean")
NO_PLAYS = (None, None, None, None)
UNTOUCHED_COUNTS = [
    ("j", at(0), 1, 0, 0.0, *NO_PLAYS),
    ("k", at(1), 1, 1, 1.0, 20, 20, 20, 20.0),
    ("j", at(3), 0, 0, None, 40, 40, 40, 40.0),
    ("j", at(5), 0, 0, None, 50, 50, 50, 50.0),
]
STORED_MESSAGES = [("p0", 0, 0), ("p1", 0, 2), ("p4", 0, 3), ("q0", 1, 0), ("q3", 1, 1), ("q5", 1, 2)]


@pytest.fixture
def lake(spark, broker, monkeypatch):
    monkeypatch.setenv("KAFKA_SERVERS", broker.address)
    with at_home(HOME, monkeypatch):
        unpack(LAKE, HOME)
        yield Lake(HOME, spark)


def command(*arguments):
    return lakehouse("--module", str(FOLDER / "stored_project.py"), *arguments, cwd=HOME)


def messages(lake):
    rows = lake.iceberg("raw.played").scan().to_arrow().to_pylist()
    return Counter((r["id"], r["_kafka"]["partition"], r["_kafka"]["offset"]) for r in rows)


def test_the_lake_opens_whole(lake):
    status = by_table(command("status", "--json"))
    assert column(status, "error") == column(status, "altered_files") == {}
    assert {table: (item["kind"], item["watermark"]) for table, item in status.items()} == {
        "raw.shown": ("source", "2026-03-01T04:00:00+00:00"),
        "raw.played": ("source", "2026-03-01T04:30:00+00:00"),
        "raw.names": ("reference", None),
        "shop.refunds": ("external", "2026-03-01T02:00:00+00:00"),
        "clean.shown": ("by_row", "2026-03-01T04:00:00+00:00"),
        "features.joined": ("interval_join", "2026-03-01T03:00:00+00:00"),
        "features.counts": ("aggregate", "2026-03-01T03:00:00+00:00"),
        "features.earlier": ("by_time", "2026-03-01T02:00:00+00:00"),
        "features.totals": ("by_key", None),
    }
    backfill = [["2026-03-01T01:00:00+00:00", "2026-03-01T02:00:00+00:00"]]
    assert column(status, "pending") == dict.fromkeys(["clean.shown", "features.joined", "features.counts"], backfill)
    assert column(status, "quarantined_rows") == {"raw.shown": 5, "raw.played": 1, "clean.shown": 1}
    assert status["raw.shown"]["late_rows"] == 1

    assert lake.rows("raw.shown", "id") == Counter(["s0", "s0", "test", "ééé", "S1", "c2", "s4"])
    assert lake.rows("raw.shown__files", "name") == Counter(["1.jsonl", "2.csv", "3.parquet", "4.jsonl"])
    assert lake.rows("raw.shown__quarantine", "origin") == {"1.jsonl": 3, "2.csv": 1, "3.parquet": 1}
    assert messages(lake) == Counter(STORED_MESSAGES)
    assert lake.rows("raw.names", "name") == Counter(["Kay", "Jay", "Zed"])
    assert lake.rows("clean.shown", "id") == Counter(["s0", "ééé", "S1", "c2", "s4"])
    assert lake.rows("features.joined", "id", "id_right") == Counter(
        [("s0", "p0"), ("ééé", None), ("S1", "p1"), ("c2", None)]
    )
    assert lake.rows("features.counts", *METRICS) == Counter(
        [
            *UNTOUCHED_COUNTS,
            ("k", at(0), 1, 1, 1.0, 25, 10, 15, 12.5),
            ("k", at(2), 1, 0, 0.0, *NO_PLAYS),
            ("k", at(4), 1, 0, 0.0, 5_000_000_000, 5_000_000_000, 5_000_000_000, 5e9),
        ]
    )
    assert lake.rows("features.earlier", "id", "n") == Counter([("r0", 1), ("r1", 2)])
    assert lake.rows("features.totals", "key", "shown", "plays") == Counter([("k", 4, 2), ("j", 1, 0)])
    assert lake.iceberg("features.totals").current_snapshot().summary["total-position-deletes"] == "1"


def test_the_lake_goes_on_where_it_stopped(lake, broker):
    released_head = lake.store.load("features.totals").head_id
    command("quarantine", "raw.shown", "--retry")
    assert lake.rows("raw.shown__quarantine", "origin", "record") == {("1.jsonl", "broken"): 1, ("3.parquet", None): 1}
    command("quarantine", "clean.shown", "--retry")
    assert lake.rows("clean.shown__quarantine", "record") == {}

    lake.land("names", "key,name\nz,Zoe\n", "3.csv")
    lake.land("shown", parquet(id=["mended"], key=["j"], t=[at(6, 10)]), "3.parquet")
    lake.land("shown", [row("s6", at(6)), row("s4", at(4))], "5.jsonl")
    broker.send("played", [row("p8", at(8), seconds=60)])
    broker.send("played", [row("q8", at(8), "j", seconds=70)], partition=1)
    lake.iceberg("shop.refunds").append(pa.table({"id": ["r3", "r5"], "t": [at(2, 30), at(5)]}))
    command("run")

    status = by_table(command("status", "--json"))
    assert column(status, "error") == column(status, "pending") == {}
    assert column(status, "quarantined_rows") == {"raw.shown": 1, "raw.played": 1}
    assert messages(lake) == Counter([*STORED_MESSAGES, ("unread", 0, 4), ("p8", 0, 5), ("q8", 1, 3)])
    assert lake.rows("raw.shown", "id") == Counter(
        ["s0", "s0", "test", "ééé", "S1", "json", "łza", "c2", "csv", "s4", "s4", "s6", "mended"]
    )
    assert lake.rows("raw.names", "name") == Counter(["Kay", "Jay", "Zoe"])
    # Only the pending backfill turns S1 into s1.
    played = {"s0": "p0", "test": "p0", "s1": "p1", "łza": "q3", "s4": "p4"}
    names = dict.fromkeys(["s0", "test", "s1", "json", "c2", "csv", "s4", "s6"], "Kay")
    names |= dict.fromkeys(["ééé", "łza", "mended"], "Jay")
    assert lake.rows("clean.shown", "id", "name") == Counter(names.items())
    assert lake.rows("features.joined", "id", "id_right") == Counter((id, played.get(id)) for id in names)
    assert lake.rows("features.counts", *METRICS) == Counter(
        [
            *UNTOUCHED_COUNTS,
            ("k", at(0), 2, 2, 1.0, 25, 10, 15, 12.5),
            ("k", at(2), 3, 0, 0.0, *NO_PLAYS),
            ("j", at(2), 1, 1, 1.0, *NO_PLAYS),
            ("k", at(4), 1, 1, 1.0, 5_000_000_001, 1, 5_000_000_000, 2_500_000_000.5),
            ("k", at(6), 1, 0, 0.0, *NO_PLAYS),
            ("j", at(6), 1, 0, 0.0, *NO_PLAYS),
            ("k", at(8), 0, 0, None, 60, 60, 60, 60.0),
            ("j", at(8), 0, 0, None, 70, 70, 70, 70.0),
        ]
    )
    assert lake.rows("features.earlier", "id", "n") == Counter([("r0", 1), ("r1", 2), ("r2", 1), ("r3", 2)])
    assert lake.rows("features.totals", "key", "shown", "plays") == Counter([("k", 8, 4), ("j", 3, 1)])
    totals = lake.store.load("features.totals")
    records = [record_of(snapshot, totals.name) for snapshot in totals.snapshots_since(released_head)]
    assert {record.operation for record in records if record} == {"advance"}
    command("verify")
