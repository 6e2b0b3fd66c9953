"""The plan that a query gets, and the queries that are refused. None of this needs Spark."""

import time
from datetime import timedelta

import pytest

import lakehouse as lh
from lakehouse.planning.costs import Costs
from lakehouse.planning.reach import Reach, Tumbling

HOUR = timedelta(hours=1)
EVENTS = "id string, user string, n int, t timestamp"
TABLES = {
    "orders": lh.reference(
        "shop.orders", lh.Files("o"), schema="id long, customer long, cents int, f double", key="id"
    ),
    "customers": lh.reference("shop.customers", lh.Files("c"), schema="number long, country string", key="number"),
    "shown": lh.source("raw.shown", lh.Files("s"), schema=EVENTS, event_time="t"),
    "plays": lh.source("raw.plays", lh.Files("p"), schema=EVENTS, event_time="t"),
    "other": lh.external("other.table"),
}


def query(sql, **keywords):
    return lh.query("q.q", sql, inputs=TABLES, **keywords)


def explained(sql):
    return (table := query(sql)).explain(table.declared_inputs)


def test_a_plan_that_needs_unknown_columns_says_so_and_is_not_refused_yet():
    sql = "SELECT a FROM other x WHERE EXISTS (SELECT 1 FROM other y WHERE b = c)"
    assert "not built yet" in explained(sql).reason
    assert query(sql, incremental="required").name == "q.q"


@pytest.mark.parametrize(
    ("sql", "event_time", "reaches"),
    [
        (
            "SELECT s.t, p.id FROM shown s LEFT JOIN plays p ON s.user = p.user "
            "AND p.t > s.t - INTERVAL 1 HOUR AND s.t + INTERVAL '6' HOUR >= p.t",
            "t",
            {"shown": Reach(), "plays": Reach(HOUR, 6 * HOUR)},
        ),
        ("SELECT date_trunc('HOUR', t) AS h, median(n) FROM shown GROUP BY h", "h", {"shown": Tumbling(after=HOUR)}),
        ("SELECT window.end AS e FROM shown GROUP BY window(t, '2 hours', '1 hour')", "e", {"shown": Reach(2 * HOUR)}),
        (
            "SELECT t, sum(n) OVER (ORDER BY t RANGE BETWEEN INTERVAL 3 HOURS PRECEDING AND CURRENT ROW) FROM shown",
            "t",
            {"shown": Reach(3 * HOUR)},
        ),
    ],
)
def test_the_reach_in_time_is_derived(sql, event_time, reaches):
    table = query(sql)
    assert (table.event_time, {alias: reach for alias, (_, reach) in table.inputs.items()}) == (event_time, reaches)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT s.t FROM shown s JOIN plays p ON s.user = p.user AND p.t >= s.t",
        "SELECT s.t FROM shown s JOIN plays p ON p.t BETWEEN s.t AND s.t + INTERVAL 1 HOUR OR s.n = p.n",
        "SELECT t, lag(n) OVER (PARTITION BY user ORDER BY t) FROM shown",
    ],
)
def test_an_event_time_that_does_not_bound_the_input_gives_no_partitions(sql):
    assert (query(sql).event_time, query(sql).grain) == ("t", None)
    with pytest.raises(lh.LakehouseError, match="takes no partition="):
        query(sql, partition="hour")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT id\nFROM orders\nWHERE (cents > ", "line 3 of the query.*Syntax error"),
        ("SELECT id,\n 'open FROM orders", "line 2 of the query.*not closed"),
        ("SELECT id\nFROM order", "line 2 of the query.*order, which is not among.*Did you mean orders"),
        ("SELECT id,\n datediff('Today', t) FROM shown", r"line 2 of the query.*cannot be recorded. Use now\(\)"),
        ("SELECT id >>> 1, IDENTIFIER('id'), uuid() FROM orders", "uuid depends on chance"),
        ("SELECT id FROM orders WHERE rand() < 0.1", "depends on chance"),
        ("SELECT id FROM orders TABLESAMPLE (10 PERCENT)", "depends on chance"),
        ("DELETE FROM orders", "no query"),
        ("SELECT 1 FROM orders; SELECT 2 FROM orders", "several statements"),
        pytest.param("SELECT " + "(" * 5000 + "id" + ")" * 5000 + " FROM orders", "more than 20 deep", id="deep"),
        pytest.param("SELECT " + "- " * 5000 + "id FROM orders", "nested too deeply", id="deep without brackets"),
        pytest.param("SELECT " + "id, " * 10**6 + "id FROM orders", "the limit is 100,000", id="long"),
    ],
)
def test_bad_text_is_refused_at_once_with_its_place(sql, message):
    started = time.monotonic()
    with pytest.raises(lh.LakehouseError, match=rf"q.q \({__file__}:\d+.*{message}"):
        query(sql)
    assert time.monotonic() - started < 5


def test_ctes_that_double_at_each_step_are_planned_quickly():
    steps = (f"t{n + 1} AS (SELECT id FROM t{n} UNION ALL SELECT id FROM t{n})" for n in range(40))
    assert "its size" in explained(f"WITH t0 AS (SELECT id FROM orders), {', '.join(steps)} SELECT * FROM t40").reason


def test_views_that_double_at_each_step_are_refused_at_their_limit():
    view = lh.view("v.v0", "SELECT id FROM orders", inputs=TABLES)
    with pytest.raises(lh.LakehouseError, match=r"v\.v9 .*1,022 views.* limits are 1,000 "):  # noqa: PT012
        for number in range(1, 40):
            view = lh.view(f"v.v{number}", "SELECT id FROM v UNION ALL SELECT id FROM v", inputs={"v": view})


def test_only_a_query_can_read_a_view():
    with pytest.raises(lh.LakehouseError, match=r"<view v\.v>, which has no table"):
        lh.by_row("q.q", lh.view("v.v", "SELECT 1"))


@pytest.mark.parametrize(
    ("sql", "keywords", "clock"),
    [
        (
            "SELECT id FROM shown WHERE t > now() - INTERVAL 3 DAYS",
            {},
            "every batch, and at least every 1m. That reads",
        ),
        ("SELECT id FROM shown WHERE t > now() - INTERVAL 3 DAYS", {"tick": "10m"}, "moves every 10m. That reads only"),
        ("SELECT id FROM shown WHERE date(t) >= current_date - 30", {}, "at midnight UTC. That reads only"),
        ("SELECT id FROM shown WHERE datediff(date(now()), t) < 3", {}, "at midnight UTC. That scans for"),
        ("SELECT id, now() - t AS age FROM shown", {}, "every 1h. That computes everything"),
        ("SELECT user, now() - max(t) AS age FROM shown GROUP BY 1", {}, "every 1h. That computes the result from its"),
        ("SELECT my_udf(id) FROM shown WHERE t > now()", {}, "every 1h. That computes everything"),
        ("SELECT * FROM (SELECT id, now() AS seen FROM shown) WHERE seen > '2027'", {}, "every 1h"),
    ],
)
def test_explain_says_how_often_the_clock_moves_and_what_that_reads(sql, keywords, clock):
    table = query(sql, **keywords)
    assert clock in table.explain(table.declared_inputs).clock


def test_a_stamp_keeps_the_partitions_and_needs_no_tick():
    table = query("SELECT *, CAST(now() AS timestamp) AS loaded_at FROM shown")
    assert (table.grain, table.stamps, table.explain(table.declared_inputs).clock) == ("day", ["loaded_at"], "")


def folder(tmp_path, **files):
    (tmp_path / "m").mkdir(exist_ok=True)
    for name, text in files.items():
        (tmp_path / "m" / f"{name}.sql").write_bytes(text if isinstance(text, bytes) else text.encode())
    return lh.queries(tmp_path, tables=TABLES.values())


def test_a_leading_comment_holds_the_keywords(tmp_path):
    text = """﻿-- Each play, cleaned.\r
        -- https://wiki.example/plays
        -- partition: hour -- as its input\r
        /* version = 3
           owners = ["team:data"] */
        -- expect.has_id = "id IS NOT NULL"
        -- expect.is_small = {warn = "n < 9"}
        SELECT * FROM Raw.Plays -- every = "1h"
    """
    (table,) = folder(tmp_path, plays=text)
    assert (table.name, str(table.grain), table.version, table.every) == ("m.plays", "hour", 3, None)
    assert (table.owners, [rule.action for rule in table.expectations]) == (("team:data",), ["quarantine", "warn"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": "SELECT *\nFROM m.b", "b": "SELECT *\nFROM m.a"}, r"\.sql:2\): It reads m.\w, which reads m.\w. Break"),
        ({"a": "-- A note.\nSELECT *\nFROM shop.order"}, r"a\.sql:3.*Did you mean shop.orders"),
        ({"a": "\nSELECT id) FROM shop.orders"}, r"a\.sql:2.*Syntax error"),
        ({"a": "-- materialized = view\nSELECT * FROM m.a"}, r"a\.sql:2\): It reads m.a. Break"),
        ({"a": "-- materialized = view\n-- every = 1h\nSELECT 1"}, r"a\.sql:1.*lh.view takes no every="),
        ({"a": "-- tags = ['x']\nSELECT id FROM shop.orders"}, r"a\.sql:1.*tags is"),
        ({"a": "-- verison = 2\nSELECT id FROM shop.orders"}, r"a\.sql:1.*Did you mean version"),
        ({"a": "SELECT 'é' FROM shop.orders".encode("cp1252")}, r"a\.sql:1.*not UTF-8"),
    ],
)
def test_a_fault_in_a_folder_names_the_file_and_the_line(tmp_path, files, message):
    with pytest.raises(lh.LakehouseError, match=message):
        folder(tmp_path, **files)


def test_a_query_is_computed_whole_while_that_is_quicker_and_is_followed_again_now_and_then():
    costs, ways = Costs(), ""
    for _ in range(25):
        is_whole = costs.prefers_whole(input_bytes=2**20)
        costs = costs.after_whole(1) if is_whole else costs.after_following(3)
        ways += "w" if is_whole else "f"
    assert ways == "ff" + "w" * 20 + "fww"
    assert not Costs().after_following(3).after_following(3).prefers_whole(input_bytes=2**40)
