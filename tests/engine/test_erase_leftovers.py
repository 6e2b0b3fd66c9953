"""Exit code 0 of `erase` means that nothing in the lake has the rows. Otherwise it says what is left."""

import pyarrow as pa
import pytest

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from tests.support.command import lakehouse
from tests.support.lake import at, events, row

GONE = "zz-erased"

PROJECT = """
import lakehouse as lh

raw = lh.source("raw.shown", lh.Files("shown"), schema="id string, key string, t timestamp", event_time="t")
good = lh.by_row("clean.good", raw)("SELECT * FROM rows")
bad = lh.by_row("clean.bad", raw)("SELECT * FROM rows WHERE assert_true(id != 'boom') IS NULL")
after = lh.by_row("clean.after", bad)("SELECT * FROM rows")
defs = lh.definitions([good, after], start="2026-03-01")
"""


def tables_with(lake, text):
    return {".".join(path.split("/")[1:3]) for path in lake.files_with(text)}


def deploy(lake, *tables):
    lake.context.tables = []
    lake.run(*tables, warns=True)


def test_a_row_goes_from_every_side_table_that_a_table_ever_had(lake):
    def declare(expect, version):
        sql = "SELECT key, count(*) AS n FROM rows GROUP BY key"
        return [
            lh.query("a.totals", sql, inputs={"rows": raw}, expect=expect, version=version),
            lh.query("a.timed", "SELECT *, 1 AS n FROM rows", inputs={"rows": raw}, expect=expect),
            lh.query("a.anew", sql, inputs={"rows": raw}, expect=expect),
        ]

    lake.context.limits, raw = Limits(tiny_bytes=0), events("shown")
    lake.land("shown", [row("a", at(0)), row("b", at(0), GONE)])
    deploy(lake, *declare({"is_short": "length(key) < 5"}, 1))
    sides = {f"a.{name}__quarantine" for name in ("totals", "timed", "anew")}
    assert tables_with(lake, GONE) >= sides
    lake.store.catalog.purge_table("a.anew")  # by hand, so that its next record names no side table
    deploy(lake, *(tables := declare(None, 2)))

    assert lake.erase(raw, f"key = '{GONE}'").left == []
    assert lake.files_with(GONE) == []
    lake.land("shown", [row("c", at(1))])
    lake.run(*tables)
    assert lake.rows("a.totals", "key", "n") == {("k", 2): 1}


def test_a_deleted_key_goes_from_a_memory_and_an_expired_change_from_a_quarantine(lake, broker):
    reader = lh.Kafka(topic := broker.create(), broker.address)
    people = lh.reference("raw.people", reader, schema="key string, name string", key="key", tombstones="delete")
    log = events("log", "id string, key string, t timestamp, version int", retention="1h")
    newest = lh.latest("a.newest", log, key="key", order_by="version")
    for key in (GONE, "other"):
        broker.send(topic, [None], key=key)
    lake.land("log", [row("a", at(0), GONE), row("b", at(5), version=1)])
    lake.run(people, newest)
    lake.maintain()
    assert tables_with(lake, GONE) >= {"raw.people__memory", "a.newest__quarantine"}
    for source in (people, log):
        assert lake.erase(source, f"key = '{GONE}'").left == []
    assert lake.files_with(GONE) == []
    assert lake.rows("raw.people__memory", "key") == {"other": 1}


def test_a_table_that_fails_downstream_is_named_with_all_that_still_has_the_rows(lake, tmp_path):
    def erase(code):
        return lakehouse("erase", "raw.shown", "--where", f"key = '{GONE}'", cwd=tmp_path, code=code)

    (tmp_path / "definitions.py").write_text(PROJECT)
    lake.land("shown", [row("a", at(0)), row("b", at(0), GONE)])
    lakehouse("run", cwd=tmp_path)
    lake.land("shown", [row("boom", at(0))])
    done = erase(code=1)
    left = done.stdout.partition("Left in the lake:\n")[2].partition("Not reached:")[0]
    named = {line.split()[0] for line in left.splitlines()}
    assert {"clean.bad", "clean.after"} <= tables_with(lake, GONE) <= named
    assert "clean.good" not in named
    assert "clean.bad: " in done.stderr
    assert "The erasure is not finished" in done.stderr

    (tmp_path / "definitions.py").write_text(PROJECT.replace("!= 'boom'", "IS NOT NULL"))
    assert "Left in the lake" not in erase(code=0).stdout
    assert lake.files_with(GONE) == []

    (tmp_path / "definitions.py").write_text(PROJECT.replace("[good, after]", "[good]"))
    lines = erase(code=1).stdout.splitlines()
    assert {line.split()[0] for line in lines if "lakehouse drop" in line} == {"clean.bad", "clean.after"}


def test_a_table_that_once_read_the_source_is_purged_and_a_quarantined_row_is_erased_only_at_its_source(lake):
    shown, played = events("shown"), events("played")
    lake.land("shown", [row("a", at(0), GONE), row(None, at(0), "other")])
    lake.land("played", [row("p", at(0))])
    deploy(lake, first := lh.by_row("a.copy", shown, expect={"has_id": "id IS NOT NULL"})(lambda rows: rows))
    with pytest.raises(lh.LakehouseError, match=r"Erase them where they come from: raw\.shown"):
        lake.erase(first, "key = 'other'")
    deploy(lake, shown, lh.by_row("a.copy", played, version=2)(lambda rows: rows))
    assert lake.erase(shown, f"key = '{GONE}'").left == []
    assert lake.files_with(GONE) == []


def test_an_external_table_is_left_until_its_owner_has_expired_the_rows(lake):
    lake.store.catalog.create_namespace("shop")
    rows = pa.table({"key": ["k", GONE], "t": [at(0), at(0)]})
    lake.store.catalog.create_table("shop.orders", rows.schema).append(rows)
    orders = lh.external("shop.orders", event_time="t")
    lake.run(lh.by_row("a.copy", orders)(lambda rows: rows))
    lake.iceberg(orders).delete(f"key = '{GONE}'")
    (line,) = lake.erase(orders, f"key = '{GONE}'").left
    assert line.startswith("shop.orders has old files")
    assert tables_with(lake, GONE) == {"shop.orders"}
    lake.expire(orders)
    assert lake.erase(orders, f"key = '{GONE}'").left == []


def test_a_write_of_another_engine_to_the_source_that_commits_after_the_erasure_keeps_its_files(lake):
    lake.land("people", [{"key": "k"}, {"key": GONE}])
    lake.run(raw := lh.reference("raw.people", lh.Files("people"), schema="key string", key="key"))
    theirs = lake.iceberg(raw).transaction()
    theirs.append(pa.Table.from_pylist([{"key": "theirs"}], lake.iceberg(raw).schema().as_arrow()))
    (snapshot,) = (update.snapshot for update in theirs._updates if hasattr(update, "snapshot"))
    assert lake.erase(raw, f"key = '{GONE}'").left == []

    io = lake.iceberg(raw).io
    (manifest,) = (each for each in snapshot.manifests(io) if each.added_snapshot_id == snapshot.snapshot_id)
    (entry,) = manifest.fetch_manifest_entry(io)
    assert io.new_input(entry.data_file.file_path).exists()
    assert lake.files_with(GONE) == []


def test_an_erasure_goes_through_two_paths_that_meet_again(lake):
    raw = events("shown")
    copy = lh.by_row("a.copy", raw)("SELECT * FROM rows")
    counts = lh.query("a.counts", "SELECT key, count(*) AS n FROM r GROUP BY key", inputs={"r": raw})
    joined = lh.query("a.joined", "SELECT id, key, n FROM c JOIN n USING (key)", inputs={"c": copy, "n": counts})
    lake.land("shown", [row("a", at(0)), row("b", at(0), GONE)])
    lake.run(joined)
    assert lake.erase(raw, f"key = '{GONE}'").left == []
    assert (lake.rows(joined, "id", "n"), lake.files_with(GONE)) == ({("a", 1): 1}, [])
