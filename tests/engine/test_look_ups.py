"""A look-up gives the rows that Iceberg's own reader does, or leaves the table to a scan."""

import shutil
from collections import Counter
from dataclasses import replace
from datetime import date
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lakehouse as lh
from lakehouse.execution.look_ups import look_up
from lakehouse.operations.drop import drop, droppable
from lakehouse.planning.inputs import Limits
from lakehouse.storage.history.state import TableState
from tests.support.lake import at, events, row
from tests.support.look_ups import copies, look_up_eagerly

BY_POSITION = "TBLPROPERTIES ('write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read')"


@pytest.fixture(autouse=True)
def other(lake):
    lake.context.limits = Limits(tiny_bytes=0, scanned_bytes=0)
    lake.sql("CREATE NAMESPACE lake.other")


def state_of(lake):
    return TableState("other.t", lake.iceberg("other.t"))


def rows_of(frame):
    return Counter(map(repr, frame.toArrow().to_pylist()))


def test_every_type_of_key_and_value_is_found_as_a_scan_finds_it(lake, spark):
    lake.sql(f"""
        CREATE TABLE lake.other.t {BY_POSITION} AS
        SELECT nullif(int(id % 7) - 3, 3) AS n, elt(int(id % 4) + 1, '', 'é', repeat('long', 9), NULL) AS `a.text`,
            date_add(DATE '1969-12-30', int(id % 5)) AS day, timestamp_micros(id % 3) AS t, id, id % 2 = 0 AS even,
            float(id) / 3 AS f, -0.0D AS zero, CAST(id / 8 AS decimal(9, 3)) AS small, CAST(id AS decimal(38)) AS big,
            unhex(hex(id)) AS bytes, TIMESTAMP_NTZ '2026-01-01 10:00:00' AS local,
            if(id % 9 = 0, NULL, named_struct('a', array(id, NULL), 'm', map('k', struct(id AS x)))) AS nested
        FROM range(0, 60, 1, 3)""")
    lake.sql("DELETE FROM lake.other.t WHERE id IN (1, 14, 45)")
    state = state_of(lake)
    whole = spark.table("lake.other.t").selectExpr("*", "_file AS _stored_in", "_pos AS _stored_at")
    asked = {
        "n IN (-3, 0) OR n IS NULL": {"N": [-3, 0, None, 2**40]},
        "`a.text` IN ('', repeat('long', 9))": {"a.text": ["", "long" * 9, "long" * 8]},
        "`a.text` IS NULL": {"a.text": pa.array([None], pa.string())},
        "day = '1969-12-31'": {"day": [date(1969, 12, 31)]},
        "t = timestamp_micros(2)": {"t": pa.array([2], pa.timestamp("us", "UTC"))},
        "small IN (0.125, 7)": {"small": pa.array([Decimal("0.125"), Decimal(7)], pa.decimal128(20, 3))},
        "big = 59": {"big": pa.array([Decimal(59), Decimal(10**37)], pa.decimal128(38, 0))},
        "n = 1 AND `a.text` = 'é' OR n IS NULL AND `a.text` = ''": {"n": [1, None], "a.text": ["é", ""]},
    }
    for condition, keys in asked.items():
        found = look_up(lake.context, state, state.head_id, pa.table(keys), located=True)
        assert (found.dtypes, rows_of(found)) == (whole.dtypes, rows_of(whole.where(condition))), condition
        assert not found.isEmpty()


def test_each_snapshot_is_read_in_the_present_columns_through_deletes_and_compaction(lake):
    def found(snapshot):
        rows = look_up(lake.context, state_of(lake), snapshot, pa.table({"id": [1, 2, 3]}))
        return sorted(map(tuple, rows.collect()))

    lake.sql(f"CREATE TABLE lake.other.t (id int, a string, b string) {BY_POSITION}")
    lake.sql("INSERT INTO lake.other.t SELECT /*+ COALESCE(1) */ * FROM VALUES (1, 'a', 'b'), (2, 'c', 'd')")
    first = state_of(lake).head_id
    assert found(first) == [(1, "a", "b"), (2, "c", "d")]
    for change in ("ALTER COLUMN id TYPE bigint", "DROP COLUMN a", "RENAME COLUMN b TO c", "ADD COLUMN a string"):
        lake.sql(f"ALTER TABLE lake.other.t {change}")
    lake.sql("UPDATE lake.other.t SET id = 3, a = 'new' WHERE id = 2")
    updated = state_of(lake)
    lake.compact(updated)
    assert updated.has_delete_files
    assert found(first) == [(1, "b", None), (2, "d", None)]
    assert found(updated.head_id) == found(state_of(lake).head_id) == [(1, "b", None), (3, "d", "new")]


@pytest.mark.parametrize("cause", ["a struct's field is new", "orc", "no field ids", "a key of floats"])
def test_what_cannot_be_decoded_for_sure_is_left_to_a_scan(lake, tmp_path, cause):
    format_ = "orc" if cause == "orc" else "parquet"
    lake.sql(f"CREATE TABLE lake.other.t (id bigint, f double, s struct<a: int, b: int>) USING {format_}")
    if cause == "no field ids":
        pq.write_table(pa.table({"id": [1], "f": [1.0]}), path := tmp_path / "added.parquet")
        lake.iceberg("other.t").add_files([str(path)])
    else:
        lake.sql("INSERT INTO lake.other.t VALUES (1, 1, struct(1, 2))")
    if cause == "a struct's field is new":
        lake.sql("ALTER TABLE lake.other.t DROP COLUMN s.b")
        lake.sql("ALTER TABLE lake.other.t ADD COLUMN s.b int")
    keys, state = pa.table({"f": [1.0]} if cause == "a key of floats" else {"id": [1]}), state_of(lake)
    assert look_up(lake.context, state, state.head_id, keys) is None


def test_a_look_up_that_would_find_much_of_the_table_is_left_to_a_scan(lake):
    lake.sql("CREATE TABLE lake.other.t AS SELECT if(id = 7, 1, 0) AS k, id FROM range(150000)")
    state = state_of(lake)
    find = partial(look_up, lake.context, state, state.head_id)
    assert find(pa.table({"k": [0]})) is None
    assert [tuple(row) for row in find(pa.table({"k": [1]})).collect()] == [(1, 7)]


@pytest.mark.parametrize("fault", ["deleted", "cut short", "too small"])
def test_no_row_depends_on_the_cache(lake, monkeypatch, caplog, fault):
    def damage():
        if fault == "deleted":
            shutil.rmtree(lake.home / "cache", ignore_errors=True)
        for path in copies(lake) if fault == "cut short" else ():
            path.write_bytes(path.read_bytes()[:-20])

    found = look_up_eagerly(lake, monkeypatch, damage)
    if fault == "too small":
        lake.context.limits = replace(lake.context.limits, cache_bytes=1000)
    log = events("orders", "id int, key string, t timestamp, cents int")
    orders = lh.latest("shop.orders", log, key="id")
    sums = lh.by_key("shop.sums", inputs={"o": orders}, key="key")("SELECT key, sum(cents) AS cents FROM o GROUP BY 1")
    lake.land("orders", [row(id, at(1), f"c{id % 8}", cents=id) for id in range(16)])
    lake.run(sums)
    for hour, (id, key) in enumerate([(1, "c2"), (9, "c2"), (1, "c3")], 2):
        lake.land("orders", [row(id, at(hour), key, cents=100)])
        lake.run(sums)
    assert dict(lake.rows(sums, "key", "cents").keys()) == {
        **{f"c{n}": 2 * n + 8 for n in (0, 4, 5, 6, 7)},
        "c2": 112,
        "c3": 114,
    }
    if fault == "too small":
        assert (found, copies(lake), "no room in the cache" in caplog.text) == ([], [], True)
    else:
        assert set(found) == {"shop.orders", "shop.sums"}


def test_a_by_row_over_changing_rows_looks_its_input_up_by_key(lake, monkeypatch):
    found = look_up_eagerly(lake, monkeypatch)
    orders = lh.latest("shop.orders", events("orders", "id int, key string, t timestamp, cents int"), key="id")
    doubled = lh.by_row("shop.doubled", orders)("SELECT id, 2 * cents AS cents FROM rows")
    lake.land("orders", [row(id, at(1), cents=id) for id in range(16)])
    lake.run(doubled)
    lake.land("orders", [row(3, at(2), cents=50), row(16, at(2), cents=1)])
    lake.run(orders)
    found.clear()
    lake.run(doubled)
    assert dict(lake.rows(doubled, "id", "cents").keys()) == {id: 2 * id for id in range(16)} | {3: 100, 16: 2}
    assert "shop.orders" in found


def test_the_copies_of_a_file_go_once_it_is_in_no_snapshot_even_without_another_look_up(lake):
    orders = lh.latest("shop.orders", events("orders"), key="id")
    for hour, key in enumerate(["zenobia", "ann", "bob"]):
        lake.land("orders", [row("a", at(hour), key)])
        lake.run(orders)
    assert any(b"zenobia" in path.read_bytes() for path in copies(lake))
    lake.context.limits = Limits(snapshots=1)
    lake.maintain()
    assert not any(b"zenobia" in path.read_bytes() for path in copies(lake))


def test_dropping_a_table_deletes_its_copies(lake):
    orders = lh.latest("shop.orders", log := events("orders"), key="id")
    for hour in (1, 2):
        lake.land("orders", [row("a", at(hour))])
        lake.run(orders)
    assert copies(lake)
    lake.context.tables = [log]
    drop(lake.context, droppable(lake.context, "shop.orders"))
    assert copies(lake) == []
