"""Where SQL allows several answers, a query gives the one in which ties are broken by the rows' other values."""

import logging
from collections import Counter
from random import Random

import pytest

import lakehouse as lh
from lakehouse.operations.plan import plan
from lakehouse.operations.preview import Preview
from lakehouse.planning.inputs import Limits
from lakehouse.planning.ranges import ALL_TIME
from tests.support.lake import at, events, row

T = lh.external("other.t")
SCHEMA = "id int, k string, day int, x int, f double, m map<string,int>"
ROWS = [
    (10, "a", 1, 5, 0.0, {"p": 2}),
    (9, "a", 1, None, -0.0, {"p": 1}),
    (2, "a", 2, 5, 1.5, None),
    (7, "b", 1, 3, 1.5, {}),
    (7, "b", 1, 3, 1.5, {}),
]
BY_DAY = "OVER (PARTITION BY k ORDER BY day)"
A = "FROM t WHERE k = 'a'"

ANSWERS = {
    f"SELECT id FROM (SELECT *, row_number() {BY_DAY} AS n FROM t) WHERE n = 1": [9, 7],
    f"SELECT id, lag(id) {BY_DAY}, ntile(2) {BY_DAY} {A}": [(9, None, 1), (10, 9, 1), (2, 10, 2)],
    f"SELECT id, rank() OVER w, lead(id) OVER w {A} WINDOW w AS (ORDER BY day)": [(9, 1, 10), (10, 1, 2), (2, 3, None)],
    f"SELECT id, sum(id) OVER (ORDER BY day ROWS 1 PRECEDING) {A}": [(9, 9), (10, 19), (2, 12)],
    # Rows that tie stay in each other's RANGE.
    "SELECT id, last(id) OVER w, first(x, true) OVER w, nth_value(id, 2) OVER w, collect_list(id) OVER w "
    f"{A} WINDOW w AS (PARTITION BY k ORDER BY day)": [
        (9, 10, 5, 10, [9, 10]),
        (10, 10, 5, 10, [9, 10]),
        (2, 2, 5, 10, [9, 10, 2]),
    ],
    f"SELECT nth_value(id, 2) OVER (ORDER BY day RANGE CURRENT ROW), listagg(id, '-') {BY_DAY} {A}": [
        *[(10, "9-10")] * 2,
        (None, "9-10-2"),
    ],
    f"SELECT last_value(id) OVER (), collect_set(id) OVER (PARTITION BY k) {A}": [(10, [2, 9, 10])] * 3,
    "SELECT row_number() OVER (ORDER BY day), row_number() OVER (ORDER BY x DESC) FROM t WHERE k = 'b'": [
        (1, 1),
        (2, 2),
    ],
    f"SELECT f, row_number() {BY_DAY} {A} AND day = 1": [(-0.0, 1), (0.0, 2)],
    f"SELECT m, row_number() {BY_DAY} {A} AND day = 1": [({"p": 1}, 1), ({"p": 2}, 2)],
    "SELECT l.id, r.id AS other, row_number() OVER (ORDER BY l.day) FROM t l JOIN t r ON l.id = 2 AND r.id > 8": [
        (2, 9, 1),
        (2, 10, 2),
    ],
    "SELECT upper(k) AS u, day, row_number() OVER (ORDER BY min(f) > 9) FROM t GROUP BY u, 2": [
        ("A", 1, 1),
        ("A", 2, 2),
        ("B", 1, 3),
    ],
    "SELECT k, row_number() OVER (ORDER BY min(day)) FROM t GROUP BY ROLLUP (k)": [(None, 1), ("a", 2), ("b", 3)],
    f"SELECT first(id), last(id), any_value(x), first(x) IGNORE NULLS, first(m) {A}": [(2, 10, 5, 5, None)],
    f"SELECT max_by(id, x), min_by(id, x), mode(id), first(9 div (id - 2)) FILTER (WHERE id > 2) {A}": [(10, 2, 2, 1)],
    f"SELECT collect_list(id), array_agg(x), collect_set(id), array_agg(DISTINCT -id), collect_list(m)[0] {A}": [
        ([2, 9, 10], [5, 5], [2, 9, 10], [-10, -9, -2], {"p": 1})
    ],
    f"SELECT listagg(id, '-'), listagg(DISTINCT k), string_agg(id, '-') WITHIN GROUP (ORDER BY day) {A}": [
        ("2-9-10", "a", "9-10-2")
    ],
    f"WITH s AS (SELECT id, day AS d {A} ORDER BY day DESC) SELECT collect_list(id), last(id), listagg(id) FROM s": [
        ([2, 9, 10], 10, "2910")
    ],
    "SELECT * FROM (SELECT k, id FROM t) PIVOT (first(id) FOR k IN ('a', 'b'))": [(2, 7)],
    f"FROM t |> WHERE k = 'b' |> EXTEND row_number() {BY_DAY} AS n |> AGGREGATE last(n) AS n": [2],
    "FROM t |> WHERE id < 10 |> SELECT id, day |> ORDER BY day |> LIMIT 2 OFFSET 1": [(7, 1), (9, 1)],
    "SELECT * FROM (FROM t |> WHERE id < 10 |> SELECT id |> LIMIT 1)": [2],
    "SELECT id FROM t LIMIT 2": [2, 7],
    "SELECT id FROM t ORDER BY day LIMIT 2 OFFSET 1": [7, 9],
    "SELECT id FROM t DISTRIBUTE BY k SORT BY day LIMIT 1": [7],
    f"SELECT m FROM (SELECT * {A} ORDER BY day LIMIT 1)": [{"p": 1}],
    f"SELECT m {A} ORDER BY day LIMIT 1": [{"p": 1}],
    f"SELECT * FROM (SELECT id {A} ORDER BY day) LIMIT 1": [9],
    "SELECT id FROM t UNION SELECT x FROM t ORDER BY ALL DESC LIMIT 1": [10],
    "(SELECT id FROM t) LIMIT 1": [2],
    "SELECT DISTINCT day, f FROM t ORDER BY day LIMIT 1": [(1, 0.0)],
    "SELECT k, day, avg(f) FROM t GROUP BY ALL ORDER BY count(*) DESC LIMIT 1": [("a", 1, 0.0)],
    "SELECT (SELECT id FROM t i WHERE i.k = o.k ORDER BY day LIMIT 1) FROM t o WHERE id = 2": [9],
    "SELECT l.id FROM t o, LATERAL (SELECT id FROM t i WHERE i.k = o.k LIMIT 1) l WHERE o.id = 10": [2],
}


def test_ties_are_broken_by_the_other_values_in_whatever_order_the_rows_come(spark):
    def answer(sql, rows):
        given = {T: spark.createDataFrame(rows, SCHEMA).coalesce(1)}
        found = lh.testing.evaluate(lh.query("q.q", sql, inputs={"t": T}), given).collect()
        return Counter(repr(tuple(row) if len(row) > 1 else row[0]) for row in found)

    # In neither order are the rows sorted by what breaks their ties.
    found = {sql: answer(sql, ROWS if number % 2 else ROWS[::-1]) for number, sql in enumerate(ANSWERS)}
    assert found == {sql: Counter(map(repr, expected)) for sql, expected in ANSWERS.items()}


def test_an_order_that_cannot_be_kept_is_refused_at_load():
    with pytest.raises(lh.LakehouseError, match=r"first\(id\) takes its rows in the order of a subquery.*day DESC"):
        lh.query("q.q", "SELECT k, first(id) FROM (SELECT k, id FROM t ORDER BY day DESC) GROUP BY k", inputs={"t": T})
    with pytest.raises(lh.LakehouseError, match="A pipe's LIMIT may keep any of the rows that tie"):
        lh.query("q.q", "FROM t |> ORDER BY day |> SELECT id |> LIMIT 1", inputs={"t": T})


LATEST = {"key": "id", "order_by": "v", "deleted_when": "gone"}
FIRST_ORDERS = """
    SELECT o.id, o.customer, r.name FROM (
        SELECT *, row_number() OVER (PARTITION BY customer ORDER BY day) AS n FROM orders) o
    JOIN regions r ON o.region = r.id WHERE n = 1
"""


def test_a_dedupe_with_ties_keeps_each_customer_once_while_both_of_its_tables_change(lake, caplog):
    lake.context.limits, random = Limits(tiny_bytes=0), Random(1)
    schemas = {"orders": "id int, customer int, day int, region int", "regions": "id int, name string"}
    inputs = {
        name: lh.latest(f"now.{name}", events(name, f"{schema}, v int, gone boolean, t timestamp"), **LATEST)
        for name, schema in schemas.items()
    }
    table, orders, names = lh.query("q.firsts", FIRST_ORDERS, inputs=inputs), {}, {}
    for batch in range(4):
        gone, came = random.sample(sorted(orders), min(6, len(orders))), random.sample(range(200), 10 if batch else 90)
        new = {id: {"id": id, "customer": id % 20, "day": random.randrange(2), "region": id % 3} for id in came}
        renamed = {id: f"{id} in {batch}" for id in ([batch % 3] if batch else range(3))}
        orders, names = {id: orders[id] for id in orders.keys() - gone} | new, names | renamed
        stamp, deleted = {"v": batch, "t": at(1)}, [{"id": id, "gone": True} for id in set(gone) - new.keys()]
        lake.land("orders", [order | stamp for order in (*new.values(), *deleted)])
        lake.land("regions", [{"id": id, "name": name} | stamp for id, name in renamed.items()])
        with caplog.at_level(logging.DEBUG, "lakehouse"):
            lake.run(table)
        firsts = {o["customer"]: o for o in sorted(orders.values(), key=lambda o: (o["day"], o["id"]), reverse=True)}
        expected = Counter((o["id"], o["customer"], names[o["region"]]) for o in firsts.values())
        assert lake.rows(table, "id", "customer", "name") == expected
    assert "computed in full" not in caplog.text
    assert lake.verify(table).outcome == "right"
    (previewed,) = Preview(lake.context, table, ALL_TIME).run(lambda _: None)
    assert (previewed.added, previewed.removed) == (0, 0)


def test_tables_that_hold_another_valid_answer_from_an_older_revision_are_rebuilt_once(lake, monkeypatch):
    def declared():
        numbered = "SELECT id, t, row_number() OVER (PARTITION BY {} ORDER BY key) AS n FROM e"
        texts = {"keyed": numbered.format("key"), "timed": numbered.format("t"), "plain": "SELECT id, t FROM e"}
        return [lh.query(f"q.{name}", sql, inputs={"e": source}) for name, sql in texts.items()]

    source = events("e")
    lake.land("e", [row("b", at(1)), row("a", at(1))])
    with monkeypatch.context() as older:
        older.setattr("lakehouse.declaring.code.statement.has_ties", lambda _: False)
        older.setattr("lakehouse.declaring.code.one_answer.decided", lambda *_: None)
        for module in ("planning.advance", "runtime.families.keyed.family"):
            older.setattr(f"lakehouse.{module}.REVISION", 0)
        lake.run(*(tables := declared()))
    assert [lake.rows(table, "id", "n") for table in tables[:2]] == [{("b", 1): 1, ("a", 2): 1}] * 2

    keyed, timed, _ = tables = declared()
    assert (keyed.grain, bool(timed.grain)) == (None, True)
    lake.context.tables = [source, *tables]
    assert {found.table: found.action for found in plan(lake.context)} == {"q.keyed": "rebuild", "q.timed": "rebuild"}
    assert {commit.table.name for commit in lake.run(*tables).all} == {"q.keyed", "q.timed"}
    assert [lake.rows(table, "id", "n") for table in (keyed, timed)] == [{("a", 1): 1, ("b", 2): 1}] * 2
    assert lake.run(*tables).all == []


def test_the_sql_of_other_kinds_has_one_answer_too_and_keeps_its_contract(lake):
    inputs = {"e": events("e", "id string, key string, t timestamp, m map<string,int>")}
    windows = "row_number() OVER (PARTITION BY {0} ORDER BY t) AS n, last(id) OVER (PARTITION BY {0} ORDER BY key) AS v"
    tables = [
        lh.by_key("q.keyed", inputs=inputs, key="key")(f"SELECT *, {windows.format('key')} FROM e"),
        lh.by_time("q.timed", inputs=inputs)(f"SELECT *, {windows.format('t')} FROM e"),
    ]
    grouped = "SELECT key, first(id) AS id, array_join(collect_list(id), '') AS v FROM e GROUP BY key"
    lake.land("e", [row("b", at(1)), row("a", at(1))])
    lake.run(*tables, first := lh.by_key("q.first", inputs=inputs, key="key")(grouped), complete=True)
    assert [lake.rows(table, "id", "n", "v") for table in tables] == [{("a", 1, "b"): 1, ("b", 2, "b"): 1}] * 2
    assert lake.rows(first, "id", "v") == {("a", "ab"): 1}
