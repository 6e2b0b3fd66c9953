"""A query's table has the very values of its plain query, also where following the changes could give others."""

import logging
from decimal import Decimal

import pytest

import lakehouse as lh
from lakehouse.planning.inputs import Limits


@pytest.fixture
def external(lake, caplog):
    """Makes the table other.t, whose changes are all followed."""
    lake.context.limits = Limits(tiny_bytes=0)
    lake.sql("CREATE NAMESPACE lake.other")

    def make(columns, rows, **options):
        lake.sql(f"CREATE TABLE lake.other.t ({columns})")
        lake.sql(f"INSERT INTO lake.other.t {rows}")
        inputs = {"t": lh.external("other.t", **options)}
        return lambda name, sql, **keywords: lh.query(f"q.{name}", sql, inputs=inputs, **keywords)

    with caplog.at_level(logging.DEBUG, "lakehouse"):
        yield make


def test_a_zero_keeps_its_sign_and_a_change_of_only_that_is_followed(lake, external, caplog):
    query = external("id int, f double", "VALUES (1, 1.0D), (2, 0.0D), (3, 1.0D)")
    tables = [
        query("rows", "SELECT id, f, array(f) AS a FROM t"),
        query("keys", "SELECT id, f, array(f) AS a, rank() OVER (PARTITION BY id ORDER BY f) AS n FROM t"),
    ]
    lake.run(*tables)
    lake.sql("UPDATE lake.other.t SET f = double('-0.0') WHERE id < 3")
    lake.run(*tables)
    for table in tables:
        stored = sorted(lake.iceberg(table).scan().to_arrow().to_pylist(), key=lambda row: row["id"])
        assert [f"{row['f']} {row['a']}" for row in stored] == ["-0.0 [-0.0]", "-0.0 [-0.0]", "1.0 [1.0]"]
    assert "computed in full" not in caplog.text


def test_a_column_with_a_collation_keeps_its_letters_and_is_verified(lake, external):
    query = external("id int, name string", "VALUES (1, 'ann'), (2, 'ANN')")
    names = query("names", "SELECT id, name COLLATE UTF8_LCASE AS name, array(collate(name, 'UNICODE_CI')) AS a FROM t")
    counts = query("counts", "SELECT collate(name, 'UTF8_LCASE') AS name, count(*) AS n FROM t GROUP BY 1")
    lake.run(names, counts)
    lake.sql("UPDATE lake.other.t SET name = 'Ann' WHERE id = 1")
    lake.run(names, counts)
    assert (lake.rows(names, "name"), lake.rows(counts, "n")) == ({"Ann": 1, "ANN": 1}, {2: 1})
    assert lake.verify(names).outcome == "right"
    lake.sql("UPDATE lake.q.names SET name = 'ann' WHERE id = 1")
    assert lake.verify(names).outcome == "wrong"


def test_the_mean_of_small_decimals_is_rounded_as_spark_rounds_it(lake, external, caplog):
    query = external("d decimal(10,2)", "SELECT 10 FROM range(159)")
    lake.run(table := query("mean", "SELECT avg(d) AS mean FROM t"))
    lake.sql("INSERT INTO lake.other.t VALUES (10.73)")
    lake.run(table)
    assert lake.sql("SELECT avg(d) FROM lake.other.t")[0][0] == Decimal("10.004562")
    assert lake.rows(table, "mean") == {Decimal("10.004562"): 1}
    assert "computed in full" not in caplog.text


def test_a_constant_key_gives_no_group_without_rows(lake, external, caplog):
    query = external("ok boolean, n int", "VALUES (true, 1)")
    totals = {"count": ("count(*)", 1), "max": ("max(n)", 5), "mean": ("avg(n)", 5.0)}
    tables = {
        query(name, f"SELECT 'failed' AS s, {total} AS n FROM t WHERE NOT ok GROUP BY ALL"): value
        for name, (total, value) in totals.items()
    }
    for change, has_failed in (
        ("INSERT INTO lake.other.t VALUES (true, 2)", False),
        ("INSERT INTO lake.other.t VALUES (true, 3)", False),
        ("INSERT INTO lake.other.t VALUES (false, 5)", True),
        ("DELETE FROM lake.other.t WHERE n = 5", False),
    ):
        lake.sql(change)
        lake.run(*tables)
        assert [lake.rows(table, "n") for table in tables] == [{n: 1} if has_failed else {} for n in tables.values()]
    assert "computed in full" not in caplog.text


def test_a_query_without_partitions_reads_the_rows_that_lack_their_event_time(lake, external):
    rows = "VALUES ('a', TIMESTAMP '2026-03-01'), ('a', NULL), ('b', TIMESTAMP '0001-01-01')"
    table = external("k string, at timestamp", rows, event_time="at")("n", "SELECT k, count(*) AS n FROM t GROUP BY k")
    lake.run(table, warns=True)
    lake.sql("INSERT INTO lake.other.t VALUES ('b', NULL)")
    lake.run(table, warns=True)
    assert lake.rows(table, "k", "n") == {("a", 2): 1, ("b", 2): 1}
    assert lake.verify(table).outcome == "right"
