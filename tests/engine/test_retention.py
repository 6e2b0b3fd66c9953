import json
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.operations.backfill import Backfill
from tests.support.lake import at, events, hours, row

shown, played = events("shown", retention="3h"), events("played", retention="3h")
joined = lh.interval_join("features.joined", shown, played, key="key", before="30m", after="1h", how="left")
counts = lh.aggregate("features.counts", window="2h", metrics={"shown": lh.count(shown), "pairs": lh.count(joined)})


def land_hours(lake, first, last):
    lake.land("shown", [row(f"s{hour}", at(hour, 10)) for hour in range(first, last + 1)])
    lake.land("played", [row(f"p{hour}", at(hour, -10)) for hour in range(first, last + 1)])


def features(lake):
    return lake.rows(joined, "id", "id_right"), lake.rows(counts, "window_start", "shown", "pairs")


def test_retention_on_raw_tables_changes_no_feature_row_whatever_is_rebuilt_afterwards(lake):
    land_hours(lake, 0, 9)
    lake.run(counts)
    before = features(lake)
    assert before[0] == {(f"s{h}", f"p{p}"): 1 for h in range(10) for p in (h, h + 1) if p < 10}

    lake.maintain()
    # The watermarks are at 09:10 and 08:50.
    assert set(lake.rows(shown, "id")) == {"s6", "s7", "s8", "s9"}
    assert set(lake.rows(played, "id")) == {"p6", "p7", "p8", "p9"}
    commits = lake.run(counts)
    assert commits.rebuilt(joined) == commits.rebuilt(counts) == []
    assert features(lake) == before

    # From 05:30 the join has all its input, so from the next whole partition.
    warnings = lake.backfill(joined, warns=True).warnings
    assert warnings == ["Because of retention, features.joined is not rebuilt before 2026-03-01 06:00."]
    lake.backfill(counts, warns=True)
    assert features(lake) == before
    assert [lake.verify(table).outcome for table in (joined, counts)] == ["right", "right"]

    lake.land("shown", [row("expired", at(5, 59)), row("late", at(6))])
    lake.run(counts)
    assert lake.quarantine(shown, "reason") == {"t is older than the table's retention": 1}
    assert lake.rows(joined, "id")["late"] == 2

    lake.land("played", [row("too late", at(5, 20))])
    (warning,) = lake.run(counts, warns=True).warnings
    assert warning.startswith("features.joined does not follow a change to raw.played for 2026-03-01 04:20")


def test_retention_never_passes_what_a_consumer_has_yet_to_read_or_decide(lake):
    lake.context.tables = [shown, played, joined]
    land_hours(lake, 0, 2)
    lake.land("shown", [row("s20", at(20))])
    lake.run(shown, played)
    lake.maintain()
    assert len(lake.rows(shown, "id")) == 4  # the join has not been built

    lake.run(joined)
    lake.maintain()
    assert len(lake.rows(shown, "id")) == 4  # it waits for plays until 01:10

    lake.land("played", [row("p20", at(20))])
    lake.run(played)
    lake.maintain()
    assert len(lake.rows(played, "id")) == 4

    lake.run(joined)
    lake.land("played", [row("p21", at(21))])
    lake.run(joined)  # the live loop applies it too
    assert set(lake.rows(played, "id")) == {"p20", "p21"}
    assert set(lake.rows(joined, "id")) == {"s0", "s1", "s2", "s20"}


def test_a_derived_table_and_its_quarantine_expire_and_are_not_built_again(lake):
    raw = events("events")
    clean = lh.by_row("clean.events", raw, retention="2h", expect={"has_key": "key IS NOT NULL"})(lambda rows: rows)
    lake.land("events", [row(f"{key}{hour}", at(hour), key) for hour in range(6) for key in ("k", None)])
    lake.run(clean)
    lake.maintain()
    lake.backfill(clean, warns=True)
    assert set(lake.rows(clean, "id")) == {"k3", "k4", "k5"}
    assert set(lake.quarantine(clean, "event_time")) == {at(3), at(4), at(5)}
    assert lake.verify(clean).outcome == "right"


def test_frozen_rows_do_not_lose_a_column_to_a_new_type(lake):
    def declare(version, type_):
        return lh.by_row("clean.shown", shown, version=version)(lambda rows: rows.withColumn("n", F.lit(1).cast(type_)))

    land_hours(lake, 0, 5)
    lake.run(first := declare(1, "int"))
    lake.maintain()
    with pytest.raises(lh.LakehouseError, match="cannot change the type of n"):
        lake.run(declare(2, "string"))
    assert lake.rows(first, "n") == {1: 6}


def test_an_external_tables_own_retention_is_no_change_but_any_other_delete_is(lake):
    now = datetime.now(UTC).replace(microsecond=0)
    rows = pa.table({"id": ["old", "new", "wrong"], "t": [now - timedelta(days=days) for days in (10, 3, 1)]})
    lake.store.catalog.create_namespace("shop")
    table = lake.store.catalog.create_table("shop.orders", rows.schema)
    for index in range(3):
        table.append(rows.slice(index, 1))
    copy = lh.by_row("clean.orders", lh.external("shop.orders", event_time="t", retention="7d"))(lambda rows: rows)
    lake.run(copy)
    table.delete("id in ('old', 'wrong')")
    lake.run(copy)
    assert lake.rows(copy, "id") == {"old": 1, "new": 1}
    lake.backfill(copy, warns=True)
    assert lake.rows(copy, "id") == {"old": 1, "new": 1}
    assert lake.verify(copy).outcome == "right"


def test_by_key_refuses_an_input_with_retention():
    with pytest.raises(lh.LakehouseError, match=r"raw\.shown has a retention"):
        lh.by_key("features.totals", inputs={"shown": shown}, key="key")


def test_a_backfill_that_is_pending_holds_retention_back(lake):
    land_hours(lake, 0, 3)
    lake.run(joined)
    Backfill(lake.context, [joined], hours(2, 3)).request()
    land_hours(lake, 4, 9)
    for table in (shown, played, joined):  # live steps only, so that the backfill stays pending
        lake.step(table)
    lake.maintain()
    assert min(lake.rows(shown, "id")) == "s2"
    assert min(lake.rows(played, "id")) == "p2"  # at 01:50, within the half hour before


def test_a_sources_quarantine_goes_with_its_partitions_and_a_record_without_a_time_after_as_long(lake):
    def maintain_at(time):
        lake.context.clock = lambda: time
        lake.maintain()
        return {json.loads(record)["id"] for record in lake.quarantine(raw, "record")}

    raw = events("events", retention="2h", expect={"has_key": "key IS NOT NULL"})
    lake.context.clock = lambda: at(5, 30)
    rows = [row(f"{key}{hour}", at(hour), key) for hour in (0, 5) for key in ("k", None)]
    lake.land("events", [*rows, row("timeless", "noon")])
    lake.run(raw)
    assert maintain_at(at(5, 31)) == {"None5", "timeless"}
    lake.land("events", [row("too late", at(1))])
    lake.run(raw)
    assert maintain_at(at(7, 29)) == {"None5", "timeless", "too late"}
    assert maintain_at(at(8)) == set()
    assert lake.rows(raw, "id") == {"k5": 1}
