"""Views, which are written into the queries that read them, and the descriptions of columns."""

import pytest

import lakehouse as lh
from lakehouse.operations.asking import ask
from lakehouse.operations.explain import explain
from tests.support.lake import at, events, row

SCHEMA = "id int, key string, t timestamp"


def test_a_chain_of_nine_views_costs_one_commit_and_has_the_plan_of_the_same_ctes(lake, is_tiny):
    below = orders = events("orders", SCHEMA)
    step, last = "SELECT id + 1 AS id, key, t FROM {} WHERE id > 0", "SELECT key, sum(id) AS total FROM {} GROUP BY key"
    for number in range(9):
        below = lh.view(f"staging.step{number}", step.format("below"), inputs={"below": below})
    by_views = lh.query("shop.by_views", last.format("v"), inputs={"v": below})
    ctes = ", ".join(f"s{number + 1} AS ({step.format(f's{number}')})" for number in range(9))
    by_ctes = lh.query("shop.by_ctes", f"WITH {ctes} {last.format('s9')}", inputs={"s0": orders})
    lake.land("orders", [row(0, at(1)), row(1, at(1))])
    lake.run(by_views, by_ctes)
    lake.land("orders", [row(5, at(2))])
    assert [commit.table for commit in lake.run(by_views).all] == [orders, by_views]
    assert lake.rows(by_views, "key", "total") == {("k", 10 + 14): 1}
    assert explain(lake.view(by_views), by_views) == explain(lake.view(by_ctes), by_ctes)
    assert sorted(lake.store.catalog.list_namespaces()) == [("raw",), ("shop",)]


def test_names_mean_in_each_view_what_its_own_inputs_say(lake):
    one, other = events("one", SCHEMA), events("other", SCHEMA)
    first = lh.view("v.first", "WITH u AS (SELECT t.id FROM t) SELECT * FROM u -- {x}", inputs={"t": one})
    second = lh.view("v.second", "SELECT id FROM t UNION ALL SELECT -u.id FROM u;", inputs={"t": other, "u": first})
    sql = "with u AS (SELECT id * 10 AS id FROM u) SELECT * FROM u UNION ALL SELECT id FROM t"
    reader = lh.query("q.reader", sql, inputs={"u": second, "t": one})
    unparsed = lh.query("q.unparsed", "TABLE u", inputs={"u": second})
    lake.land("one", [row(1, at(1))])
    lake.land("other", [row(2, at(1))])
    lake.run(reader, unparsed)
    assert (lake.rows(reader, "id"), lake.rows(unparsed, "id")) == ({20: 1, -10: 1, 1: 1}, {2: 1, -1: 1})
    found = ask(lake.context, "SELECT v.second.id + one.id FROM v.second, raw.one", [first, second], print)
    assert sorted(each[0] for each in found.collect()) == [0, 3]
    given = {one: [row(3, at(1))], other: [row(4, at(1))]}
    assert sorted(each.id for each in lh.testing.evaluate(second, given).collect()) == [-3, 4]


def test_a_fault_in_a_view_names_its_file_and_an_edit_to_it_is_one_to_its_readers(lake, tmp_path):
    def models(view):
        (folder / "staging" / "sales" / "paid.sql").write_text(f'-- materialized = "view"\n{view}')
        return lh.queries(folder, tables=[orders])

    folder, orders = tmp_path / "models", events("orders", SCHEMA)
    (folder / "staging" / "sales").mkdir(parents=True)
    (folder / "staging" / "total.sql").write_text("SELECT sum(id) AS total\nFROM staging.paid")
    lake.land("orders", [row(1, at(1)), row(2, at(1))])
    with pytest.raises(lh.LakehouseError, match=r"sales/paid\.sql:3: .*idd"):
        lake.run(models("SELECT key,\n idd AS id FROM raw.orders")["staging.total"])
    lake.run(total := models("SELECT id FROM raw.orders")["staging.total"])
    assert lake.rows(total, "total") == {3: 1}
    lake.run(models("SELECT id FROM raw.orders WHERE id > 1")["staging.total"])
    assert lake.rows(total, "total") == {2: 1}


def test_descriptions_of_columns_reach_iceberg_and_rebuild_no_reader(lake):
    def declared(**columns):
        orders = lh.source("raw.orders", lh.Files("orders"), schema=SCHEMA, event_time="t", columns=columns)
        keyed = lh.query(
            "q.keyed", "SELECT id, count(*) AS n FROM o GROUP BY 1", inputs={"o": orders}, columns={"n": "N"}
        )
        return orders, keyed, lh.by_row("q.timed", orders)(lambda rows: rows)

    def docs(table):
        return {field.name: field.doc for field in lake.iceberg(table).schema().fields if field.doc}

    lake.land("orders", [row(1, at(1))])
    lake.run(*(tables := declared(ID="The order's number.")))
    assert (docs(tables[0]), docs(tables[1])) == ({"id": "The order's number."}, {"n": "N"})
    commits = lake.run(*declared(id="Its number.", keys="Who."), warns=True)
    assert docs(tables[0]) == {"id": "Its number."}
    assert commits.warnings == ["raw.orders describes keys, which is none of its columns. Did you mean key?"]
    assert "rebuild" not in [commit.state.progress.operation for commit in commits.all]


def test_a_query_that_the_parser_cannot_read_may_read_only_its_inputs(lake):
    orders = events("orders", SCHEMA)
    lake.land("orders", [row(1, at(1))])
    lake.run(orders)
    sql = "SELECT * FROM IDENTIFIER('lake.raw.' || 'ord' || 'ers')"
    with pytest.raises(lh.LakehouseError, match=r"raw\.orders is not among its inputs"):
        lake.run(lh.query("q.hidden", sql, inputs={"o": orders}))
    with pytest.raises(lh.LakehouseError, match=r"line 2 of the query: .*Syntax error"):
        lake.run(lh.query("q.typo", "SELECT id\nFROM o GROUP id HAVING", inputs={"o": orders}))
