"""The run decodes a few small files itself. Spark must get the rows that Iceberg's own reader gives."""

from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lakehouse as lh
from lakehouse.execution.small_reads import read_appended, read_snapshot
from tests.engine.test_look_ups import BY_POSITION, state_of
from tests.engine.test_small_files import EVERY_TYPE
from tests.support.lake import at, events, row


@pytest.fixture(autouse=True)
def other(lake):
    lake.sql("CREATE NAMESPACE lake.other")


def texts_of(frame):
    return Counter(found[0] for found in frame.selectExpr("string(struct(*))").collect())


def is_scanned(frame):
    return "BatchScan" in frame._explain_string()


def head(lake):
    state = state_of(lake)
    return read_snapshot(lake.context.spark, state, state.head_id)


def test_every_type_is_read_as_a_scan_reads_it(lake, spark):
    orders = "(VALUES (1, 'ann', 5), (2, 'bob', 7), (3, '', 1)) AS orders(id, customer, cents)"
    lake.sql(f"CREATE TABLE lake.other.t AS {EVERY_TYPE.replace('FROM orders', f'FROM {orders}')}")
    rows, scanned = head(lake), spark.table("lake.other.t")
    assert not is_scanned(rows)
    assert (rows.dtypes, texts_of(rows)) == (scanned.dtypes, texts_of(scanned))


def test_appended_rows_come_in_the_present_columns_and_without_those_of_a_compaction(lake):
    lake.sql("CREATE TABLE lake.other.t (id int, a string, b string)")
    lake.sql("INSERT INTO lake.other.t VALUES (1, 'a', 'b')")
    first = state_of(lake).head_id
    lake.sql("INSERT INTO lake.other.t VALUES (2, 'c', 'd')")
    lake.compact(state_of(lake))
    for change in ("ALTER COLUMN id TYPE bigint", "DROP COLUMN a", "RENAME COLUMN b TO c", "ADD COLUMN a string"):
        lake.sql(f"ALTER TABLE lake.other.t {change}")
    lake.sql("INSERT INTO lake.other.t VALUES (3, 'e', 'f')")
    state = state_of(lake)
    rows = read_appended(lake.context.spark, state, first, state.head_id)
    assert not is_scanned(rows)
    assert sorted(map(tuple, rows.collect())) == [(2, "d", None), (3, "e", "f")]


@pytest.mark.parametrize("cause", ["a delete file", "no field ids", "orc", "rows that are large once decoded"])
def test_other_files_are_left_to_a_scan(lake, tmp_path, cause):
    format_ = "orc" if cause == "orc" else "parquet"
    lake.sql(f"CREATE TABLE lake.other.t (id bigint, text string) USING {format_} {BY_POSITION}")
    if cause == "no field ids":
        pq.write_table(pa.table({"id": range(100)}), path := tmp_path / "added.parquet")
        lake.iceberg("other.t").add_files([str(path)])
    else:
        length = 20_000 if "large" in cause else 1
        lake.sql(f"INSERT INTO lake.other.t SELECT id, repeat('x', {length}) FROM range(0, 100, 1, 1)")
    if cause == "a delete file":
        lake.sql("DELETE FROM lake.other.t WHERE id = 99")
    assert is_scanned(rows := head(lake))
    assert sorted(found.id for found in rows.select("id").collect()) == [*range(99 if "delete" in cause else 100)]


def test_a_row_that_a_later_filter_leaves_out_fails_no_earlier_select(lake):
    raw = events("events", "id string, key string, t timestamp, n int")
    shares = lh.by_row("clean.shares", raw)(lambda rows: rows.selectExpr("*", "6 div n AS share").where("n != 0"))
    for hour in (0, 1):
        lake.land("events", [row("none", at(hour), n=0), row("some", at(hour), n=2 + hour)])
        lake.run(shares)
    assert lake.rows(shares, "id", "share") == {("some", 3): 1, ("some", 2): 1}


def test_rows_of_a_small_file_that_have_no_time_stay_out(lake):
    lake.sql("CREATE TABLE lake.other.t (id int, t timestamp)")
    copy = lh.by_row("clean.t", lh.external("other.t", event_time="t"))(lambda rows: rows)
    for first in (0, 10):
        times = f"({first}, TIMESTAMP '2026-03-01 01:00:00Z'), ({first + 1}, NULL)"
        lake.sql(f"INSERT INTO lake.other.t SELECT /*+ COALESCE(1) */ * FROM VALUES {times}")
        lake.run(copy, warns=True)
    assert lake.rows(copy, "id") == {0: 1, 10: 1}
