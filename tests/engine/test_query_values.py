"""A query's table has the very values of its plain query, also where following the changes could give others."""

import logging
import re
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import pytest

import lakehouse as lh
from lakehouse.operations.preview import Preview
from lakehouse.planning.inputs import Limits
from lakehouse.planning.ranges import ALL_TIME
from tests.support.lake import at, events, row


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


def test_a_query_with_partitions_has_the_rows_that_lack_their_event_time(lake, external):
    query = external("id int, t timestamp", "VALUES (1, TIMESTAMP '2026-03-01 01:30'), (2, NULL)", event_time="t")
    copy = query("copy", "SELECT id, t FROM t", expect={"is_small": "id < 9"})
    daily = lh.query(
        "q.daily", "SELECT date_trunc('DAY', t) AS day, avg(id) AS n FROM c GROUP BY 1", inputs={"c": copy}
    )
    assert copy.grain == daily.grain == "day"
    day = datetime(2026, 3, 1, tzinfo=UTC)
    for change, ids, means in (
        ("INSERT INTO lake.other.t VALUES (9, NULL)", {1, 2}, {(day, 1), (None, 2)}),
        ("INSERT INTO lake.other.t VALUES (4, NULL), (3, TIMESTAMP '2026-03-01')", {1, 2, 3, 4}, {(day, 2), (None, 3)}),
        ("DELETE FROM lake.other.t WHERE id = 3", {1, 2, 4}, {(day, 1), (None, 3)}),
    ):
        lake.sql(change)
        lake.run(daily)
        assert (lake.rows(copy, "id"), lake.rows(daily, "day", "n")) == (Counter(ids), Counter(means))
    assert lake.quarantine(copy, "reason") == {"is_small": 1}
    assert [lake.verify(table).outcome for table in (copy, daily)] == ["right", "right"]
    assert {(found.added, found.removed) for found in Preview(lake.context, copy, ALL_TIME).run(print)} == {(0, 0)}

    lake.sql("DELETE FROM lake.other.t WHERE t IS NULL")
    lake.run(daily)
    assert (lake.rows(daily, "day", "n"), lake.quarantine(copy, "reason")) == ({(day, 1): 1}, {})


def test_a_query_with_partitions_has_the_rows_of_a_keyed_input_that_lack_their_event_time(lake, external):
    query = external("id int, t timestamp", "VALUES (1, TIMESTAMP '2026-03-01'), (2, NULL)", event_time="t")
    keyed = query("keyed", "SELECT id, t, rank() OVER (PARTITION BY id ORDER BY t) AS n FROM t")
    lake.run(timed := lh.query("q.timed", "SELECT id, t FROM k", inputs={"k": keyed}, partition="day"))
    lake.sql("UPDATE lake.other.t SET id = 3 WHERE id = 2")
    lake.run(timed)
    assert (keyed.grain, lake.rows(timed, "id")) == (None, {1: 1, 3: 1})


def test_a_query_that_would_lack_a_column_of_an_unreadable_type_is_refused(lake, external):
    lake.sql("CREATE TABLE lake.other.t (id int, v variant, t timestamp) TBLPROPERTIES ('format-version' = '3')")
    lake.sql("INSERT INTO lake.other.t VALUES (1, parse_json('1'), TIMESTAMP '2026-03-01')")
    texts = {
        "right": "SELECT id FROM (SELECT * FROM t)",
        "star": "SELECT * FROM t",
        "named": "SELECT string(v) AS s FROM t",
        "compared": "SELECT count(*) AS n FROM (SELECT DISTINCT * FROM t)",
    }
    inputs = {"t": lh.external("other.t", event_time="t")}
    with pytest.raises(lh.LakehouseError) as error:
        lake.run(*(lh.query(f"q.{name}", sql, inputs=inputs) for name, sql in texts.items()), warns=True)
    refused = re.findall(r"q.(\w+) .* reads the column v of other.t, whose type .* variant", str(error.value))
    assert (sorted(refused), lake.rows("q.right", "id")) == (["compared", "named", "star"], {1: 1})


def test_a_query_with_partitions_has_the_rows_of_years_that_no_range_covers(lake, external):
    rows = "VALUES (1, TIMESTAMP '2026-03-01'), (2, TIMESTAMP '0001-01-01'), (3, TIMESTAMP '9999-12-31')"
    lake.run(table := external("id int, t timestamp", rows, event_time="t")("copy", "SELECT id, t FROM t"))
    assert (table.grain, lake.rows(table, "id")) == ("day", {1: 1, 2: 1, 3: 1})
    lake.sql("UPDATE lake.other.t SET id = 4 WHERE id = 3")
    lake.run(table)
    assert (lake.rows(table, "id"), lake.verify(table).outcome) == ({1: 1, 2: 1, 4: 1}, "right")


def test_sessions_are_whole_before_anything_is_picked_by_their_start(lake):
    lake.context.limits = Limits(tiny_bytes=0)
    sessions = (
        "SELECT key, session_window.start AS opens, count(*) AS n FROM e GROUP BY session_window(t, '30 minutes'), key"
    )
    inputs, rule = {"e": events("e")}, {"is_early": "hour(opens) = 0"}
    by_start = lh.query(
        "s.by_start",
        f"SELECT opens, sum(n) AS n, collect_set(key) AS keys FROM ({sessions}) GROUP BY opens",
        inputs=inputs,
    )
    early = lh.query("s.early", sessions, inputs=inputs, expect=rule)
    lake.land("e", [row("1", at(0, 50), "a"), row("2", at(1, 10), "b")])
    lake.run(by_start, early)
    lake.land("e", [row("3", at(1, 10), "a"), row("4", at(0, 55), "b")])
    lake.run(by_start, early)
    assert set(lake.rows(by_start, "opens", "n")) == {(at(0, 50), 2), (at(0, 55), 2)}
    assert set(lake.rows(early, "key", "n")) == {("a", 2), ("b", 2)}
