"""Facts about Spark and Iceberg that the engine is built on. One that fails here calls for a new design."""

import pyarrow as pa
import pytest

from lakehouse.spark.tables import Writers


@pytest.fixture
def table(lake):
    lake.sql("CREATE NAMESPACE lake.facts")
    lake.sql("CREATE TABLE lake.facts.numbers AS SELECT id FROM range(0, 2, 1, 1)")
    return lake.iceberg("facts.numbers")


def test_spark_and_pyiceberg_see_each_others_commits_at_once(lake, table):
    for number in (2, 4):
        table.refresh().append(pa.table({"id": [number]}))
        assert lake.sql("SELECT max(id) FROM lake.facts.numbers") == [(number,)]
        lake.sql(f"INSERT INTO lake.facts.numbers VALUES ({number + 1})")
        assert max(lake.rows("facts.numbers", "id")) == number + 1


def test_a_range_read_passes_over_all_but_appends_without_a_word(lake, table):
    start = table.current_snapshot().snapshot_id
    lake.sql("UPDATE lake.facts.numbers SET id = 10 WHERE id = 0")
    lake.sql("INSERT INTO lake.facts.numbers VALUES (20)")
    end = table.refresh().current_snapshot().snapshot_id
    assert lake.context.spark.appended(table, start, end).collect() == [(20,)]


def test_a_write_to_a_branch_leaves_main_alone(lake, spark, table):
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "staged").commit()
    lake.context.spark.write(spark.range(5, 6), table, "staged", {"label": "x"}, Writers.ONE)
    assert set(lake.rows("facts.numbers", "id")) == {0, 1}
    summary = table.refresh().snapshot_by_name("staged").summary
    assert (summary["label"], summary["added-records"]) == ("x", "1")
