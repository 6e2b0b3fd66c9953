"""Anything but an append, to an input or to the table itself, makes ranges pending."""

import json

import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from tests.support.lake import at, events, hour, row

raw = events("events")
clean = lh.by_row("clean.events", raw)(lambda rows: rows)
hourly = lh.aggregate("features.hourly", key="key", window="1h", metrics={"n": lh.count(clean)})


@pytest.fixture
def built(lake):
    lake.land(
        "events", [row(f"{h}{part}", at(h, minutes)) for h in range(4) for part, minutes in (("a", 10), ("b", 20))]
    )
    lake.run(hourly)
    return lake


@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_update_delete_and_merge_rebuild_only_what_they_touch(built, mode):
    modes = ", ".join(f"'write.{verb}.mode' = '{mode}'" for verb in ("update", "delete", "merge"))
    built.sql(f"ALTER TABLE lake.raw.events SET TBLPROPERTIES ({modes})")
    built.sql("UPDATE lake.raw.events SET key = 'new' WHERE id = '0a'")
    built.land("events", [row("between", at(5))])
    built.run(raw)
    built.sql("DELETE FROM lake.raw.events WHERE id IN ('2a', '2b')")
    built.sql(
        "MERGE INTO lake.raw.events t USING (SELECT 'merged' id, TIMESTAMP '2026-03-01 07:00:00' t) s "
        "ON t.id = s.id WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (id, key, t) VALUES (s.id, 'k', s.t)"
    )
    commits = built.run(hourly)

    assert commits.rebuilt(clean) == commits.rebuilt(hourly) == [hour(0), hour(2), hour(7)]
    expected = [(0, "new", 1), (0, "k", 1), (1, "k", 2), (3, "k", 2), (5, "k", 1), (7, "k", 1)]
    assert built.rows(hourly, "window_start", "key", "n") == {(at(h), key, n): 1 for h, key, n in expected}


def test_compacting_an_input_rebuilds_nothing(built):
    built.land("events", [row("before", at(3, 30))])
    built.run(raw)
    built.compact(raw)
    built.land("events", [row("after", at(3, 40))])
    commits = built.run(hourly)
    assert commits.rebuilt(clean) == commits.rebuilt(hourly) == []
    assert built.rows(hourly, "n") == {2: 3, 4: 1}


def test_progress_survives_someone_compacting_and_expiring_every_table(built):
    for table in (raw, clean, hourly):
        built.compact(table)
        built.compact(table)
        built.expire(table)
    built.land("events", [row("after", at(3, 40))])
    built.run(hourly, warns=True)
    assert built.rows(raw, "id").total() == built.rows(clean, "id").total() == 9
    assert built.rows(hourly, "n") == {2: 3, 3: 1}


def test_history_that_expired_unread_is_rebuilt(built):
    for number in (4, 5):
        built.land("events", [row("unread", at(number))])
        built.run(raw)
    built.sql("DELETE FROM lake.raw.events WHERE t < TIMESTAMP '2026-03-01 01:00:00'")
    built.expire(raw)
    (warning,) = built.run(hourly, warns=True).warnings
    assert "snapshots of raw.events expired before it had read them" in warning
    assert built.rows(hourly, "window_start", "n") == {(at(h), 2 if h < 4 else 1): 1 for h in range(1, 6)}


def test_tampering_is_found_by_verify_and_repaired_by_the_next_run(built):
    right = built.rows(clean, "id", "key", "t")
    built.sql("UPDATE lake.clean.events SET key = 'forged' WHERE id = '1a'")
    built.sql("INSERT INTO lake.clean.events SELECT * FROM lake.clean.events WHERE id = '3a'")
    verdict = built.verify(clean)
    assert (verdict.outcome, verdict.missing, verdict.unexpected) == ("wrong", 1, 2)
    assert any(sample.startswith("unexpected") and "forged" in sample for sample in verdict.samples)

    assert built.run(hourly).rebuilt(clean) == [hour(1), hour(3)]
    assert built.rows(clean, "id", "key", "t") == right

    built.sql("INSERT INTO lake.clean.events (id) VALUES ('timeless')")
    assert built.verify(clean).outcome == "wrong"
    built.run(hourly)
    assert built.rows(clean, "id", "key", "t") == right
    assert [built.verify(table).outcome for table in (raw, clean, hourly)] == ["right"] * 3

    built.sql("INSERT INTO lake.raw.events SELECT * FROM lake.raw.events WHERE id = '0a'")
    assert built.verify(raw).outcome == "wrong"


def test_a_table_waits_for_its_input_to_be_rebuilt(built):
    built.sql("DELETE FROM lake.raw.events WHERE id = '1a'")
    built.step(clean)
    built.step(hourly)
    assert list(built.progress(hourly).pending) == [hour(1)]
    assert built.verify(hourly).outcome == "right"
    assert built.run(hourly).rebuilt(hourly) == [hour(1)]


def test_an_input_that_was_created_again_stops_its_consumer_until_told(built):
    built.sql("DROP TABLE lake.raw.events")
    next((built.home / "landing/events").iterdir()).unlink()
    built.land("events", [row("new", at(9))])
    with pytest.raises(lh.LakehouseError, match=r"dropped and created again.*lakehouse backfill clean.events --all"):
        built.run(hourly)
    assert built.rows(clean, "id").total() == 8

    built.backfill(clean)
    built.run(hourly)
    assert built.rows(hourly, "window_start", "n") == {(at(9), 1): 1}


def test_a_new_column_flows_down_a_wider_type_passes_and_another_type_stops(lake):
    def pipeline(columns):
        return lh.by_row("clean.events", events("events", f"id string, t timestamp{columns}"), dedupe_by="id")(
            lambda rows: rows
        )

    for id, columns, n in (("a", "", None), ("b", ", n int", 1), ("c", ", n bigint", 2**40)):
        lake.land("events", [{"id": id, "t": at(0), "n": n}])
        lake.run(pipeline(columns))
    assert lake.rows(clean, "id", "n") == {("a", None): 1, ("b", 1): 1, ("c", 2**40): 1}

    lake.land("events", [{"id": "d", "t": at(0), "n": "text"}])
    with pytest.raises(lh.LakehouseError, match=r"raw.events stores n as long, but it now comes as string"):
        lake.run(pipeline(", n string"))


def test_raising_the_version_rebuilds_history_and_the_old_code_may_not_commit(built):
    newer = lh.by_row("clean.events", raw, version=2)(lambda rows: rows.select("t", F.length("id").alias("key")))
    built.run(newer)
    assert [field.name for field in built.iceberg(clean).schema().fields] == ["t", "key"]
    assert built.rows(clean, "key") == {2: 8}
    with pytest.raises(lh.LakehouseError, match=r"clean.events is at version 2, and this code declares 1"):
        built.run(clean)


def test_changed_settings_are_not_mixed_with_stored_rows(built):
    daily = lh.aggregate("features.hourly", key="key", window="1d", metrics={"n": lh.count(clean)})
    built.run(daily)
    assert built.rows(daily, "window_start", "n") == {(at(0), 8): 1}

    with pytest.raises(lh.LakehouseError, match="partitioned by hour of t, but is now declared partitioned by day"):
        built.run(events("events", partition="day"))


def test_since_says_where_a_table_starts(built):
    recent = lh.by_row("clean.recent", raw, since=at(2, 15))(lambda rows: rows)
    built.run(recent)
    built.land("events", [row("too old", at(2, 14)), row("just in", at(2, 15))])
    built.run(recent)
    assert set(built.rows(recent, "id")) == {"just in", "2b", "3a", "3b"}
    assert built.verify(recent).outcome == "right"


def test_a_newer_stored_format_is_refused(built):
    table = built.iceberg(raw)
    record = json.loads(table.current_snapshot().summary["lakehouse.progress"]) | {"format": 99, "unheard of": 1}
    table.append(table.schema().as_arrow().empty_table(), {"lakehouse.progress": json.dumps(record)})
    with pytest.raises(lh.LakehouseError, match=r"raw.events was written by a newer lakehouse"):
        built.run(raw)


def test_rolling_an_input_back_takes_the_undone_rows_out_of_every_table(built):
    good = built.iceberg(raw).current_snapshot().snapshot_id
    undone = built.land("events", [row("undone", at(3, 30)), row("undone", at(6))])
    built.run(hourly)
    undone.unlink()
    built.sql(f"CALL lake.system.rollback_to_snapshot('raw.events', {good})")
    assert built.run(hourly).rebuilt(hourly) == [hour(3), hour(6)]
    assert "undone" not in built.rows(clean, "id")
    assert built.rows(hourly, "window_start", "n") == {(at(h), 2): 1 for h in range(4)}
