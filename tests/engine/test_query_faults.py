"""No failure to follow a change stops a query that can be computed. One that cannot be says on which row it fails."""

import logging
import re

import pytest

import lakehouse as lh
from lakehouse.execution.context import Context
from lakehouse.planning.inputs import Limits
from tests.support.lake import at, events, row


@pytest.fixture(autouse=True)
def debugging(caplog):
    caplog.set_level(logging.DEBUG, "lakehouse")


def test_a_long_chain_of_outer_joins_is_followed(lake, monkeypatch, caplog):
    monkeypatch.setattr("lakehouse.planning.costs._LEAST_PATIENCE", 600)
    # Its input of 8 kB is then too large to compute whole, and too small to be cut short by checkpoints.
    lake.context.limits = Limits(tiny_bytes=4000)
    lake.sql("CREATE NAMESPACE lake.other")
    lake.sql("CREATE TABLE lake.other.t AS SELECT id, id + 1 AS next FROM range(0, 12, 1, 12)")
    steps = [f"c{n + 1} AS (SELECT c.id, t.next FROM c{n} c LEFT JOIN t ON c.next = t.id)" for n in range(6)]
    sql = f"WITH c0 AS (SELECT * FROM t), {', '.join(steps)} SELECT * FROM c6"
    lake.run(table := lh.query("q.chain", sql, inputs={"t": lh.external("other.t")}))
    lake.sql("UPDATE lake.other.t SET next = 0 WHERE id = 3")
    lake.run(table)
    ends = {0: 3, 1: 0, 2: 1, 3: 2, 4: 11, 5: 12}
    assert lake.rows(table, "id", "next") == {(id, ends.get(id)): 1 for id in range(12)}
    assert "computed in full" not in caplog.text


@pytest.mark.parametrize("condition", ["id > {bar} OR id = 0", "NOT (id <= {bar} AND id != 0)"])
def test_a_condition_is_followed_when_its_subquery_stops_being_null_and_becomes_so_again(lake, caplog, condition):
    lake.context.limits = Limits(tiny_bytes=0, fetched_rows=0)
    lake.sql("CREATE NAMESPACE lake.other")
    lake.sql("CREATE TABLE lake.other.t AS SELECT id FROM range(0, 5, 1, 1)")
    lake.sql("CREATE TABLE lake.other.bar (id bigint)")
    sql = f"SELECT id FROM t WHERE {condition.format(bar='(SELECT max(id) FROM bar)')}"
    lake.run(table := lh.query("q.above", sql, inputs={name: lh.external(f"other.{name}") for name in ("t", "bar")}))
    for change, ids in (("INSERT INTO lake.other.bar VALUES (2)", [0, 3, 4]), ("DELETE FROM lake.other.bar", [0])):
        lake.sql(change)
        lake.run(table)
        assert lake.rows(table, "id") == dict.fromkeys(ids, 1)
    assert "following its changes failed" not in caplog.text


def test_any_failure_to_follow_a_change_leaves_the_rows_to_the_plain_query(lake, monkeypatch, caplog):
    def fail(*_):
        raise RecursionError("too deep")

    lake.context.limits, inputs = Limits(tiny_bytes=0), {"e": events("e")}
    keyed = lh.query("q.keyed", "SELECT count(*) AS n FROM e", inputs=inputs)
    timed = lh.query("q.timed", "SELECT date_trunc('HOUR', t) AS h, count(*) AS n FROM e GROUP BY 1", inputs=inputs)
    monkeypatch.setattr("lakehouse.operators.join_changes.JoinChanges.signed", fail)
    for id in "12":
        lake.land("e", [row(id, at(1))])
        lake.run(keyed, timed)
    assert (lake.rows(keyed, "n"), lake.rows(timed, "n")) == ({2: 1}, {2: 1})
    assert caplog.text.count("following its changes failed: RecursionError") == 2


def test_changes_that_take_too_long_to_follow_are_given_up(lake, monkeypatch, caplog):
    lake.context.limits = Limits(tiny_bytes=1)
    monkeypatch.setattr("lakehouse.planning.costs._LEAST_PATIENCE", -1000)
    table = lh.query("q.ids", "SELECT id FROM e", inputs={"e": events("e")})
    for id in "12":
        lake.land("e", [row(id, at(1))])
        lake.run(table)
    assert (lake.rows(table, "id"), "takes too long" in caplog.text) == ({"1": 1, "2": 1}, True)


def test_a_new_process_goes_by_the_timings_in_the_record(lake, spark, monkeypatch, caplog):
    def run_anew():
        lake.context = Context(lake.store, lambda: spark, limits=Limits(tiny_bytes=1))
        lake.run(table := lh.query("q.ids", "SELECT id FROM e", inputs={"e": events("e")}))
        return table

    monkeypatch.setattr("lakehouse.runtime.families.keyed.query._LARGE_SHARE", 1)
    monkeypatch.setattr("lakehouse.plans.select.Select.is_linear", False)  # Plain appends are always followed.
    for id in "123":
        monkeypatch.setattr("lakehouse.planning.costs._LEAST_PATIENCE", -1000 if id == "2" else 1000)
        lake.land("e", [row(id, at(1))])
        table = run_anew()
    assert (lake.rows(table, "id"), caplog.text.count("quicker of late")) == (dict.fromkeys("123", 1), 1)


def test_a_value_on_which_a_query_fails_is_named_with_its_row_its_file_and_the_way_out(lake):
    inputs = {"e": events("e")}
    texts = {
        "keyed": "SELECT id, CAST(key AS int) AS n FROM e",
        "timed": "SELECT id, t, CAST(key AS int) AS n FROM e",
        "unquoted": "SELECT sum(1 / (length(key) - 3)) AS n FROM e WHERE id IS NOT NULL",
    }
    tables = [lh.query(f"q.{name}", sql, inputs=inputs) for name, sql in texts.items()]
    lake.land("e", [row("1", at(1), "5")])
    lake.run(*tables)
    lake.land("e", [row("2", at(1), "n/a"), row("3", at(1), "7")], "monday.jsonl")
    with pytest.raises(lh.LakehouseError) as error:
        lake.run(*tables)
    lines = str(error.value).splitlines()
    assert len(lines) == len(tables)
    for line in lines:
        assert re.search('the row .*"id":"2","key":"n/a".* of raw.e, from .*monday.jsonl: .*erase.*try_cast', line)
