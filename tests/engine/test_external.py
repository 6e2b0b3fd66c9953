"""Tables that PyIceberg and plain Spark SQL write, and lakehouse only reads."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lakehouse as lh
from lakehouse.operations.status import statuses
from tests.support.lake import at, events, hour, hours, row

orders = lh.external("shop.orders", event_time="t", watermark_delay="10m", partition="hour")
clean = lh.by_row("clean.orders", orders)(lambda rows: rows)


def create(lake, time_type=None, **properties):
    time_type = time_type or pa.timestamp("us", "UTC")
    schema = pa.schema({"id": pa.string(), "key": pa.string(), "t": time_type, "n": pa.int32()})
    lake.store.catalog.create_namespace_if_not_exists("shop")
    lake.store.catalog.create_table("shop.orders", schema, properties=properties)


def append(lake, *rows):
    """As one file of an unpartitioned table."""
    table = lake.iceberg(orders)
    before = set(files(lake))
    table.append(pa.Table.from_pylist(list(rows), table.schema().as_arrow()))
    (path,) = set(files(lake)) - before
    return path


def files(lake):
    return [Path(task.file.file_path.removeprefix("file://")) for task in lake.iceberg(orders).scan().plan_files()]


@pytest.fixture
def built(lake):
    create(lake)
    for number in range(4):
        append(lake, row(f"{number}a", at(number, 10)), row(f"{number}b", at(number, 20)))
    lake.run(clean)
    return lake


def assert_copied(lake, *columns):
    columns = columns or ("id", "key", "t")
    assert lake.rows(clean, *columns) == lake.rows(orders, *columns)


@pytest.mark.parametrize("time_type", [pa.timestamp("us", "UTC"), pa.timestamp("us")], ids=["zoned", "zoneless"])
def test_appends_are_streamed_from_an_empty_table_on_and_nothing_is_written_to_it(lake, time_type):
    create(lake, time_type)
    lake.run(clean)
    append(lake, row("a", at(1)))
    lake.run(clean)
    append(lake, row("b", at(2)), row("late", at(0, 49)), row("at the watermark", at(0, 50)))
    head = lake.iceberg(orders).metadata_location

    assert lake.run(clean).rebuilt(clean) == []
    assert set(lake.rows(clean, "t")) == {at(1), at(2), at(0, 49), at(0, 50)}
    assert (lake.progress(clean).watermark, lake.progress(clean).late_rows) == (at(1, 50), 1)
    assert [lake.verify(table).outcome for table in (orders, clean)] == ["external", "right"]
    assert lake.iceberg(orders).metadata_location == head


def test_a_new_table_gets_all_rows_of_an_input_whose_early_snapshots_have_expired(built):
    built.expire(orders)
    newcomer = lh.aggregate("features.daily", window="1d", metrics={"n": lh.count(orders)})
    built.run(newcomer)
    assert built.rows(newcomer, "n") == {8: 1}


@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_spark_updates_deletes_and_merges_rebuild_only_the_files_that_they_touch(built, mode):
    modes = ", ".join(f"'write.{verb}.mode' = '{mode}'" for verb in ("update", "delete", "merge"))
    built.sql(f"ALTER TABLE lake.shop.orders SET TBLPROPERTIES ({modes})")
    built.sql("UPDATE lake.shop.orders SET key = 'new' WHERE id = '0a'")
    built.sql("DELETE FROM lake.shop.orders WHERE id = '2b'")
    built.sql(
        "MERGE INTO lake.shop.orders t USING (SELECT explode(array('new', '2a')) id) s ON t.id = s.id "
        "WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (id, t) VALUES (s.id, TIMESTAMP '2026-03-01 07:00:00')"
    )
    assert built.run(clean).rebuilt(clean) == [hour(0), hour(2), hour(7)]
    assert_copied(built)


def test_pyiceberg_overwrites_and_deletes_and_a_rollback_reach_the_consumer(built):
    table = built.iceberg(orders)
    good = table.current_snapshot().snapshot_id
    table.overwrite(pa.Table.from_pylist([row("moved", at(5))], table.schema().as_arrow()), "id = '1a'")
    table.delete("id in ('3a', '3b')")
    assert built.run(clean).rebuilt(clean) == [hour(1), hour(3)]
    assert_copied(built)

    built.sql(f"CALL lake.system.rollback_to_snapshot('shop.orders', {good})")
    assert built.run(clean).rebuilt(clean) == [hour(1), hour(3), hour(5)]
    assert_copied(built)


def test_compaction_rebuilds_nothing_and_expiry_only_what_it_must(built):
    append(built, row("before", at(4)))
    built.compact(orders)
    assert built.run(clean).rebuilt(clean) == []

    append(built, row("just after the consumed snapshot", at(5)))
    built.expire(orders)
    assert built.run(clean).rebuilt(clean) == [hour(5)]

    built.iceberg(orders).delete("id = '0a'")
    append(built, row("further on", at(6)))
    built.expire(orders)
    (warning,) = built.run(clean, warns=True).warnings
    assert "snapshots of shop.orders expired before it had read them" in warning
    assert_copied(built)


def test_a_join_goes_on_when_the_snapshot_that_it_consumed_has_expired(built):
    joined = lh.interval_join("features.joined", events("visits"), orders, key="key", after="1h")
    built.run(joined)
    append(built, row("later", at(9)))
    built.expire(orders)
    built.land("visits", [row("visit", at(3, 15))])
    built.run(joined)
    assert built.rows(joined, "id_right") == {"3b": 1}


def test_columns_may_be_added_and_widened_and_any_other_change_stops_only_its_readers(built):
    narrow = lh.by_row("clean.narrow", orders)(lambda rows: rows.select("id", "t"))
    built.run(narrow)
    built.sql("ALTER TABLE lake.shop.orders ADD COLUMN note string")
    built.sql("ALTER TABLE lake.shop.orders ALTER COLUMN n TYPE bigint")
    append(built, row("new", at(4), n=2**40, note="added"))
    assert built.run(clean).rebuilt(clean) == []
    assert_copied(built, "id", "n", "note")

    built.sql("ALTER TABLE lake.shop.orders RENAME COLUMN key TO label")
    with pytest.raises(lh.LakehouseError, match=r"column key was dropped or renamed.*backfill clean.orders --all"):
        built.run(clean)
    built.backfill(clean)
    assert_copied(built, "id", "label")

    built.sql("ALTER TABLE lake.shop.orders DROP COLUMN n")
    built.sql("ALTER TABLE lake.shop.orders ADD COLUMN n string")
    with pytest.raises(lh.LakehouseError, match=r"clean.orders stores n as long, but it now comes as string"):
        built.run(clean)
    assert built.run(narrow).rebuilt(narrow) == []
    assert built.rows(narrow, "id").total() == 9


def test_a_filter_and_a_choice_of_columns_prune_in_a_rebuild_and_in_an_advance(lake):
    """What must not be read is made unreadable."""

    def append_both(number):
        append(lake, row("other", at(number), key="other")).write_bytes(b"not Parquet")
        path = append(lake, row(f"wanted{number}", at(number), key="wanted", n=7))
        chunk = pq.ParquetFile(path).metadata.row_group(0).column(3)
        with path.open("r+b") as file:
            file.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
            file.write(b"\xff" * chunk.total_compressed_size)

    create(lake)
    pruned = lh.by_row("clean.pruned", orders, expect={"has_id": "id IS NOT NULL"})(
        lambda rows: rows.where("key = 'wanted'").select("id", "t")
    )
    append_both(0)
    assert lake.run(pruned).rebuilt(pruned) == [hour(0)]
    append_both(1)
    assert lake.run(pruned).rebuilt(pruned) == []
    assert set(lake.rows(pruned, "id")) == {"wanted0", "wanted1"}
    with pytest.raises(lh.LakehouseError):
        lake.run(lh.by_row("clean.all_columns", orders)(lambda rows: rows.where("key = 'wanted'")))


@pytest.mark.parametrize("time_type", [pa.timestamp("us", "UTC"), pa.timestamp("us")], ids=["zoned", "zoneless"])
def test_a_slice_opens_no_file_of_other_times(lake, time_type):
    create(lake, time_type)
    elsewhere, _ = append(lake, row("a", at(0))), append(lake, row("b", at(1)))
    lake.run(clean)
    elsewhere.unlink()
    assert lake.backfill(clean, hours(1, 2)).rebuilt(clean) == [hour(1)]


def test_without_statistics_the_column_is_read_with_one_warning(lake):
    create(lake, **{"write.metadata.metrics.default": "none"})
    append(lake, row("a", at(0)), row("b", at(49)))
    append(lake, row("c", at(25)))
    commits = lake.run(clean, warns=True)
    (warning,) = commits.warnings
    assert "without statistics of t" in warning
    assert commits.rebuilt(clean) == [hour(0), hour(25), hour(49)]
    assert lake.progress(clean).watermark == at(48, 50)

    sensor = replace(lake.context, start_spark=None)
    assert lake.due(clean, sensor) is None
    append(lake, row("d", at(50)))
    assert lake.due(clean, sensor)
    assert lake.run(clean, warns=True).rebuilt(clean) == []
    assert_copied(lake)


def test_stray_times_move_no_watermark_and_rows_without_one_are_reported(lake):
    create(lake)
    century, epoch = datetime(2126, 1, 1, tzinfo=UTC), datetime(1970, 1, 1, tzinfo=UTC)
    append(lake, row("a", at(1)), row("future", century), row("past", epoch), row("timeless", None))
    commits = lake.run(clean, warns=True)
    assert lake.progress(clean).watermark == at(0, 50)
    assert set(lake.rows(clean, "id")) == {"a", "future", "past"}
    assert [end - start for start, end in commits.rebuilt(clean)] == [timedelta(hours=1)] * 3
    assert "shop.orders has 1 row whose t is null" in commits.warnings[0]
    assert statuses(lake.context)[0].warnings == commits.warnings


def test_tables_that_go_by_key_read_the_rows_that_lack_their_event_time(lake):
    create(lake)
    counted = lh.by_key("clean.counted", inputs={"o": orders}, key="key")(
        "SELECT key, count(*) AS n FROM o GROUP BY key"
    )
    current = lh.latest("clean.current", orders, key="key", order_by="id")
    for number in (1, 2):
        append(lake, row(f"a{number}", at(number)), row(f"b{number}", None))
        lake.run(counted, current)
        assert (lake.rows(counted, "n"), lake.rows(current, "id")) == ({2 * number: 1}, {f"b{number}": 1})


def test_it_joins_with_a_source_can_be_assumed_complete_and_serves_as_a_lookup(built):
    visits = events("visits")
    lookup = lh.external("shop.orders")
    joined = lh.interval_join("features.joined", visits, orders, key="key", after="1h", how="left", match="first")
    named = lh.by_row("clean.named", visits, lookups={"orders": lookup})(
        lambda rows, orders: rows.join(orders.select("id", orders.key.alias("found")), "id")
    )
    built.land("visits", [row("0a", at(0)), row("alone", at(3, 30))])
    built.run(joined)
    assert built.rows(joined, "id", "id_right") == {("0a", "0a"): 1}
    built.run(joined, complete=True)
    assert built.rows(joined, "id", "id_right") == {("0a", "0a"): 1, ("alone", None): 1}
    built.run(named)
    assert built.rows(named, "id", "found") == {("0a", "k"): 1}


def test_a_wrong_name_or_event_time_gets_a_clear_error(lake):
    with pytest.raises(lh.LakehouseError, match=r"^shop.orders is declared with lh.external, but the catalog lake has"):
        lake.run(clean)
    create(lake)
    for column, fault in (("at", "has no column at"), ("n", "stores n as int")):
        with pytest.raises(lh.LakehouseError, match=rf"^shop.orders {fault}. .* timestamp column: t\.$"):
            lake.run(lh.external("shop.orders", event_time=column))
