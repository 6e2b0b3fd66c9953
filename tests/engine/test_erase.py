from datetime import timedelta
from time import sleep
from types import SimpleNamespace

import pytest

import lakehouse as lh
from lakehouse.declaring.table import Output
from lakehouse.errors import LostRace
from lakehouse.operations import purge
from lakehouse.planning.ranges import NOTHING
from lakehouse.storage.commits import claims
from lakehouse.writing.appending import Appending
from lakehouse.writing.batch import Batch
from tests.support.command import ROOT, lakehouse
from tests.support.lake import at, events, row

GONE = "zz-erased"  # the greatest key, so that it is in the statistics of files too

shown, played = events("shown"), events("played")
people = lh.reference("raw.people", lh.Files("people"), schema="key string, email string", key="key")
clean = lh.by_row("clean.shown", shown, lookups={"people": people}, expect={"has_id": "id IS NOT NULL"})(
    lambda rows, people: rows.join(people, "key", "left")
)
joined = lh.interval_join("features.joined", clean, played, key="key", after="1h")
totals = lh.by_key("features.totals", inputs={"rows": clean}, key="key")(
    "SELECT key, count(*) AS n FROM rows GROUP BY key"
)
defs = lh.definitions([joined, totals], start="2026-03-01")


def erase(table, where, code=0):
    return lakehouse("erase", table, "--where", where, "--module", __name__, cwd=ROOT, code=code)


def test_no_file_of_the_warehouse_keeps_a_trace_of_an_erased_profile(lake, is_tiny):
    lake.land("people", [{"key": "k", "email": "k@example.org"}])
    broken = [f'{{"id": "cut", "key": "{GONE}", "t', f'{{"id": "cut", "key": "{GONE}2", "t'.replace(GONE, "zz-other")]
    lake.land(
        "shown", [row("a", at(0)), row("b", at(0), GONE), row(None, at(0), GONE), row("c", "never", GONE), *broken]
    )
    lake.land("played", [row("p", at(0, 5)), row("q", at(0, 5), GONE)])
    lake.run(joined, totals)
    lake.land("shown", [row("d", at(1)), row("e", at(1), GONE), row("f", at(2), None)], "second.jsonl")
    lake.run(joined, totals)
    # A run that died: one batch staged on its branch, and a file that it never committed.
    state = lake.store.load(clean.name)
    dead = Batch(lake.context, clean, state)
    Appending(dead, 0).write(Output(lake.context.spark.at(state.iceberg, state.head_id)))
    written = next(path for path in lake.files_with(GONE) if "clean/shown/data" in path)
    (lake.home / written).with_name("orphan.parquet").write_bytes((lake.home / written).read_bytes())
    assert {path.split("/")[2] for path in lake.files_with(GONE)} >= {"shown__quarantine", "joined", "totals"}

    report = erase("raw.shown", f"key = '{GONE}'").stdout
    assert "Erased 3 of the rows of raw.shown, and 2 in its quarantine." in report
    assert "raw.played: 1 of its rows match too. To erase them: lakehouse erase raw.played" in report
    assert "only ever read: second.jsonl" in report
    assert {path.split("/")[2] for path in lake.files_with(GONE)} == {"played"}
    lake.erase(played, f"key IN ('{GONE}')")
    assert lake.files_with(GONE) == []

    with pytest.raises(LostRace):
        dead.publish(state.progress.next("advance"))
    assert lake.rows(joined, "id", "id_right") == {("a", "p"): 1}
    assert lake.rows(clean, "id") == {"a": 1, "d": 1, "f": 1}
    assert lake.quarantine(shown, "record") == {broken[1]: 1}
    assert {lake.verify(table).outcome for table in lake.context.tables} == {"right"}
    assert lake.run(joined, totals).all == []  # the landed files are not read again


def test_erasing_from_a_lookup_rebuilds_its_readers_and_names_the_tag_that_keeps_a_copy(lake):
    lake.land("people", [{"key": "k", "email": GONE}, {"key": "other", "email": "other@example.org"}])
    lake.land("shown", [row("a", at(0))])
    lake.run(clean)
    table = lake.iceberg(clean)
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "audit").commit()

    assert lake.erase(people, "key = 'k'").held == ["clean.shown keeps old snapshots for these tags or branches: audit"]
    assert lake.rows(clean, "id", "email") == {("a", None): 1}
    lake.iceberg(clean).manage_snapshots().remove_tag("audit").commit()
    assert lake.erase(people, "key = 'k'").held == []
    assert lake.files_with(GONE) == []


def test_rows_whose_input_has_expired_are_named_and_can_be_erased_where_they_are(lake):
    raw = events("events", retention="1h")
    copy = lh.by_row("clean.events", raw)(lambda rows: rows)
    lake.land("events", [row("old", at(0), GONE), row("kept", at(0)), row("new", at(5), GONE), row("last", at(5))])
    lake.run(copy)
    lake.maintain()
    lake.run(copy)
    with pytest.raises(lh.LakehouseError, match=r"Erase them where they come from: raw\.events"):
        lake.erase(copy, f"key = '{GONE}'")
    done = lake.erase(raw, f"key = '{GONE}'")
    assert (done.elsewhere, [line.split()[0] for line in done.left]) == ({copy: 1}, [copy.name])
    assert lake.erase(copy, f"key = '{GONE}'").rows == 1
    assert lake.files_with(GONE) == []
    assert lake.rows(copy, "id") == {"kept": 1, "last": 1}


def test_a_broken_record_is_erased_however_it_spells_the_value(lake):
    lake.land("shown", ['{"key": "Jos\\u00e9", "t', '{"key": "José", "t', '{"key": "Josef", "t'])
    lake.land("shown", '{"key": "Zoë, Zoë"}\n'.encode() + '{"key": "José"}\n'.encode("cp1252"))
    lake.run(shown)
    lake.erase(shown, "key = 'José'")
    assert lake.quarantine(shown, "record") == {'{"key": "Josef", "t': 1, '{"key": "Zoë, Zoë"}': 1}


def test_a_wrong_condition_changes_nothing(lake):
    lake.land("shown", [row("a", at(0))])
    lake.run(shown)
    before = lake.iceberg(shown).metadata_location
    for where in ("true", "key = ", "key = 'k'; DROP TABLE raw.shown", "key IN (SELECT key FROM raw.people)"):
        with pytest.raises(lh.LakehouseError, match="Give a condition on the table's own columns"):
            lake.erase(shown, where)
    with pytest.raises(lh.LakehouseError, match=r"--where does not fit raw\.shown"):
        lake.erase(shown, "profile = 'k'")
    assert lake.iceberg(shown).metadata_location == before


def test_a_file_that_a_compaction_writes_during_the_erasure_and_never_commits_goes_too(lake, monkeypatch):
    lake.land("shown", [row("a", at(0)), row("b", at(0), GONE)])
    lake.run(shown)
    written = lake.home / next(path for path in lake.files_with(GONE) if path.endswith(".parquet"))
    content, compaction = written.read_bytes(), claims.Claim("compaction", NOTHING)
    monkeypatch.setattr(claims, "LIFETIME", timedelta(minutes=5))
    claims.renew(lake.store, shown.name, compaction)

    def finish_while_erase_waits(_):
        written.with_name("compacted.parquet").write_bytes(content)
        sleep(0.05)
        claims.release(lake.store, shown.name, compaction)

    monkeypatch.setattr(purge, "time", SimpleNamespace(sleep=finish_while_erase_waits))
    lake.erase(shown, f"key = '{GONE}'")
    assert claims.claims_on(lake.store.load(shown.name)) == []
    assert lake.files_with(GONE) == []


def test_an_erasure_fails_if_a_step_does_or_old_snapshots_are_left(lake, monkeypatch):
    lake.land("shown", [row("b", at(0), GONE)])
    lake.land("played", [row("q", at(0), GONE)])
    lake.run(shown, played)
    with monkeypatch.context() as patch:
        patch.setattr(purge, "expire_before", lambda *_, **__: 0)  # as when a run still reads them
        with pytest.raises(lh.LakehouseError, match="The erasure is not finished"):
            lake.erase(shown, f"key = '{GONE}'")
    for path in (lake.home / "warehouse/raw/played/data").rglob("*.parquet"):
        path.write_bytes(b"damaged")
    assert "The erasure is not finished" in erase("raw.shown", f"key = '{GONE}'", code=1).stderr
