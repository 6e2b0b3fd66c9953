"""The run writes the files of a small batch itself. They must read as Spark's own would."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lakehouse as lh
from lakehouse.errors import LostRace
from lakehouse.planning.inputs import Limits
from lakehouse.storage.commits import fence
from tests.engine.test_queries import Shop

EVERY_TYPE = """
    SELECT id, cents > 5 AS flag, tinyint(cents) AS tiny, bigint(cents) * -1000000000000 AS large,
           float(cents) / 3 AS single, CASE id WHEN 1 THEN -0.0D WHEN 2 THEN 0.0D ELSE double('NaN') END AS odd,
           CAST(cents / 8 AS decimal(9, 3)) AS narrow, CAST(cents / 7 AS decimal(18, 9)) AS middle,
           CAST(-cents / 7 AS decimal(38, 18)) AS wide, concat(customer, 'é😀') AS text, binary(customer) AS bytes,
           date_add(DATE '1500-02-28', cents) AS day, timestamp_micros(cents - 6) AS time,
           CAST(timestamp_micros(cents) AS timestamp_ntz) AS local, string(NULL) AS nothing,
           if(id = 2, NULL, array(cents, NULL)) AS list, if(id = 3, NULL, map(customer, array(cents))) AS lists,
           if(id = 1, NULL, named_struct('b', true, 'm', map(1, cents))) AS nested
    FROM orders"""


@pytest.fixture
def shop(lake):
    lake.context.limits = Limits(tiny_bytes=0)
    shop = Shop(lake)
    shop.change(o1=("ann", 5), o2=("ann", 7), o3=("bob", 1))
    return shop


def writers_of(lake, table):
    files = (task.file.file_path for task in lake.iceberg(table).scan().plan_files())
    contents = (lake.iceberg(table).io.new_input(path).open().read() for path in files)
    return {pq.read_metadata(io.BytesIO(content)).created_by.split()[0] for content in contents}


def assert_equals_plain_query(lake, table, sql):
    lake.sql("CREATE OR REPLACE TEMPORARY VIEW orders AS SELECT * FROM lake.shop.orders")
    stored, plain = (
        sorted(lake.sql(f"SELECT string(struct(*)) FROM {rows}")) for rows in (f"lake.{table.name}", f"({sql})")
    )
    assert stored == plain != []


def test_every_type_is_stored_as_it_was_computed(lake, shop):
    lake.run(table := shop.query(EVERY_TYPE))
    shop.change(o2=("cy", 9), o4=("di", 6))
    lake.run(table)
    assert writers_of(lake, table) == {"parquet-cpp-arrow"}
    assert_equals_plain_query(lake, table, EVERY_TYPE)
    assert lake.rows(table, "id", "text") == {(1, "anné😀"): 1, (2, "cyé😀"): 1, (3, "bobé😀"): 1, (4, "dié😀"): 1}
    # Files are skipped by their statistics.
    tests = "narrow = 1.125 AND wide < -1 AND text = 'cyé😀' AND flag AND day = DATE '1500-03-09'"
    assert [row.id for row in lake.sql(f"SELECT id FROM lake.shop.q WHERE {tests}")] == [2]


@pytest.mark.parametrize(
    ("value", "keywords"),
    [
        ("timestamp_seconds(300000000000 + cents) AS v", {}),
        ("repeat(customer, 100) AS v", {}),
        ("cents AS `a b`", {}),
        ("cents AS v", {"table_properties": {"write.parquet.bloom-filter-enabled.column.v": "true"}}),
    ],
    ids=["a time that Python lacks", "large rows", "a name that Iceberg escapes", "a Bloom filter"],
)
def test_spark_writes_what_the_run_cannot(lake, shop, monkeypatch, value, keywords):
    monkeypatch.setattr("lakehouse.spark.fetching._BYTES", 200)
    lake.run(table := shop.query(sql := f"SELECT id, {value} FROM orders", **keywords))
    shop.change(o2=("cy", 9), o3=None)
    lake.run(table)
    assert "parquet-mr" in writers_of(lake, table)
    assert_equals_plain_query(lake, table, sql)


def test_a_batch_that_loses_leaves_none_of_its_files(lake, shop, monkeypatch):
    def lose(*_, **__):
        assert set(warehouse.rglob("*.parquet")) > before
        raise LostRace

    table = lh.query("shop.q", "SELECT customer, avg(cents) AS c FROM o GROUP BY 1", inputs={"o": shop.orders})
    lake.run(table)
    shop.change(o2=("cy", 9))
    lake.run(shop.orders)
    before = set((warehouse := lake.home / "warehouse").rglob("*.parquet"))
    monkeypatch.setattr(fence, "publish", lose)
    with pytest.raises(LostRace):
        lake.step(table)
    assert set(warehouse.rglob("*.parquet")) == before


def test_booleans_that_pyiceberg_has_written_to_an_external_table_are_read(lake):
    rows = pa.table({"id": [1, 2, 3], "is_paid": [True, None, False]})
    lake.store.catalog.create_namespace("other")
    lake.store.catalog.create_table("other.t", rows.schema).append(rows)
    lake.run(table := lh.query("q.t", "SELECT id, is_paid FROM t", inputs={"t": lh.external("other.t")}))
    assert lake.rows(table, "id", "is_paid") == {(1, True): 1, (2, None): 1, (3, False): 1}
