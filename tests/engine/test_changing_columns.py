"""After an edit of columns, a table has those of a fresh lake, and each keeps its meaning."""

from collections import Counter

import pytest
from pyiceberg.types import StringType

import lakehouse as lh
from lakehouse.operations.plan import plan
from lakehouse.operations.preview import Preview
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.runtime.families.ingested.fill import Fill
from lakehouse.runtime.pipeline import with_upstream
from tests.support.lake import at, events, hours, row

ADDED = {"_rescued", "_source_file", "_sequence", "_row_key"}


def columns(lake, table):
    return " ".join(field.name for field in lake.iceberg(table).schema().fields if field.name not in ADDED)


def selected(name, what, table, **options):
    return lh.query(name, f"SELECT {what} FROM x", inputs={"x": table}, **options)


def deploy(lake, *tables):
    lake.context.tables = with_upstream(tables)


def test_a_column_that_is_added_in_the_middle_lies_there_for_a_reader_that_goes_by_position(lake):
    orders = events("orders", "id string, discount int, total int, t timestamp")
    other = selected("a.other", "t, 'other' AS id, 0 AS discount, 7 AS total", orders)
    lake.land("orders", [{"id": "o", "discount": 1, "total": 100, "t": at(0)}])
    lake.run(selected("a.it", "t, id, total", orders), other)

    it = selected("a.it", "t, id, discount, total", orders)
    deploy(lake, it, other)
    lake.backfill(it)
    both = lh.query("a.both", "SELECT * FROM it UNION ALL SELECT * FROM other", inputs={"it": it, "other": other})
    lake.run(both)
    assert columns(lake, it) == "t id discount total"
    assert lake.rows(both, "id", "discount", "total") == Counter([("o", 1, 100), ("other", 0, 7)])


def test_every_kind_of_table_has_its_columns_in_the_order_of_a_fresh_lake_and_adding_one_rebuilds_no_history(lake):
    def declared(middle):
        raw = events("e", f"id string, {middle}key string, t timestamp")
        names = lh.reference("raw.names", lh.Files("names"), schema=f"id string, {middle}key string", key="id")
        others = events("others", "id string, other string, t timestamp")
        derived = {"twice": "2 * n"} if middle else {}
        return {
            raw: "id {} key t",
            names: "id {} key",
            lh.by_row("a.rows", raw, dedupe_by="id")("SELECT * FROM rows"): "id {} key t",
            lh.by_row("a.changed", names)("SELECT * FROM rows"): "id {} key",
            lh.by_time("a.times", inputs={"x": raw})(lambda x: x): "id {} key t",
            lh.by_key("a.keys", inputs={"x": raw}, key="id")(lambda x: x): "id {} key t",
            lh.latest("a.latest", raw, key="id"): "id {} key t",
            lh.history("a.history", raw, key="id"): "id {} key t valid_from valid_to",
            lh.union("a.union", [raw, others]): "id {} key t other",
            lh.as_of_join("a.as_of", raw, others, key="id"): "id {} key t other t_right",
            selected("a.timed", "*", raw): "id {} key t",
            selected("a.keyed", "*", names): "id {} key",
            lh.aggregate("a.sums", window="1h", metrics={"n": lh.count(raw)}, derive=derived | {"more": "n + 1"}): (
                "window_start n twice more"
            ),
        }

    for folder in ("e", "names"):
        lake.land(folder, [row("old", at(0))])
    lake.run(*declared(""))
    for folder in ("e", "names"):
        lake.land(folder, [row("new", at(1), size=5)])
    commits = lake.run(*(tables := declared("size int, ")))

    assert {t.name: columns(lake, t) for t in tables} == {t.name: text.format("size") for t, text in tables.items()}
    assert [table.name for table in tables if table.grain and commits.rebuilt(table)] == []
    assert lake.rows("a.union", "id", "size", "key") == Counter([("old", None, "k"), ("new", 5, "k")])


def test_a_source_keeps_its_declared_order_through_a_backfill(lake):
    lake.land("e", [{"t": at(0), "a": 1, "b": "rescued", "gone": 3}])
    lake.run(events("e", "a int, gone int, t timestamp"))
    list(Fill(lake.context, raw := events("e", "b string, a string, t timestamp"), ALL_TIME).run())
    assert columns(lake, raw) == "b a gone t"
    assert lake.rows(raw, "b", "a", "gone") == {("rescued", "1", 3): 1}


def test_the_fields_of_a_struct_follow_its_order_too(lake):
    def declared(fields):
        return lh.by_row("a.rows", events("e"))(f"SELECT t, array(struct({fields})) AS list FROM rows")

    lake.land("e", [row("old", at(0))])
    lake.run(declared("id, key"))
    lake.land("e", [row("new", at(1))])
    lake.run(declared("key, id"))
    assert sorted(lake.sql("SELECT inline(list) FROM lake.a.rows")) == [("k", "new"), ("k", "old")]


def test_readers_that_go_by_position_are_rebuilt_when_columns_move_and_those_that_go_by_name_are_not(lake):
    def declared(schema):
        raw = events("e", schema)
        by_position = "SELECT t, first, second FROM x AS y(first, second, t)"
        return (
            lh.query("a.query", by_position, inputs={"x": raw}),
            lh.by_row("a.rows", raw)(lambda rows: rows.select("t", rows[0].alias("first"), rows[1].alias("second"))),
            lh.by_key("a.keys", inputs={"x": raw}, key="t")(by_position),
            selected("a.named", "t, a AS first, b AS second", raw),
        )

    lake.land("e", [{"a": "a0", "b": "b0", "t": at(0)}])
    lake.run(*declared("a string, b string, t timestamp"))
    lake.land("e", [{"a": "a1", "b": "b1", "t": at(1)}])
    *positional, named = tables = declared("b string, a string, t timestamp")
    commits = lake.run(*tables)

    for table in positional:
        assert lake.rows(table, "first", "second") == Counter([("b0", "a0"), ("b1", "a1")]), table
    assert lake.rows(named, "first", "second") == Counter([("a0", "b0"), ("a1", "b1")])
    assert commits.rebuilt(named) == []


def test_a_reader_that_uses_every_column_is_rebuilt_for_a_new_one_and_keeps_a_column_left_from_earlier(lake):
    def declared(schema):
        return lh.by_row("a.whole", events("e", schema))(lambda rows: rows.drop(*ADDED).dropna().select("id", "t"))

    lake.land("e", [{"id": "old", "t": at(0)}])
    lake.run(declared("id string, t timestamp"))
    with lake.iceberg("a.whole").update_schema() as update:  # as release f454e70 kept one that an edit left out
        update.add_column("former", StringType())
    lake.land("e", [{"id": "new", "t": at(1), "n": 1}])
    lake.run(declared("id string, t timestamp, n int"))
    assert lake.rows("a.whole", "id", "former") == {("new", None): 1}


def test_a_column_that_is_left_out_stops_its_table_until_it_is_dropped_and_then_leaves_its_readers(lake):
    def declared(what):
        raw = events("e")
        timed = selected("a.timed", what, raw)
        keyed = lh.by_key("a.keyed", inputs={"x": raw}, key="id")(f"SELECT {what} FROM x")
        return timed, keyed, selected("a.reader", "*", timed)

    lake.land("e", [row("old", at(0))])
    lake.run(*declared("id, key, t"))
    lake.land("e", [row("new", at(1))])
    timed, keyed, reader = declared("id, t")
    deploy(lake, keyed, reader)
    assert [item.action for item in plan(lake.context) if item.table == timed.name] == ["stop"]
    with pytest.raises(lh.LakehouseError, match="no longer gives its column key"):
        list(Preview(lake.context, timed, hours(0, 1)).run(lambda _: None))
    for table in (timed, keyed):
        with pytest.raises(lh.LakehouseError, match=rf"no longer gives its column key.*backfill {table.name} --all"):
            lake.run(table)
        assert lake.rows(table, "id", "key") == {("old", "k"): 1}
        lake.backfill(table)

    for table in (timed, keyed, reader):
        assert (columns(lake, table), lake.rows(table, "id")) == ("id t", {"old": 1, "new": 1})


@pytest.mark.parametrize("join", [lh.interval_join, lh.as_of_join])
def test_a_join_stops_when_a_new_left_column_takes_the_name_of_a_right_one(lake, join):
    def declared(more):
        left = events("left", f"id string, key string, t timestamp{more}")
        return join("a.joined", left, events("right", "key string, country string, t timestamp"), key="key")

    lake.land("left", [row("old", at(0))])
    lake.land("right", [{"key": "k", "country": "right", "t": at(hour)} for hour in (0, 1)])
    lake.run(declared(""))
    lake.land("left", [row("new", at(1), country="left")])
    deploy(lake, joined := declared(", country string"))
    assert [item.action for item in plan(lake.context) if item.table == joined.name] == ["stop"]
    with pytest.raises(lh.LakehouseError, match=r"country came from raw\.right.* raw\.left.*backfill a\.joined --all"):
        lake.run(joined)
    assert lake.rows(joined, "id", "country") == {("old", "right"): 1}

    lake.backfill(joined)
    assert columns(lake, joined) == "id key t country country_right t_right"
    assert lake.rows(joined, "id", "country", "country_right") == Counter(
        [("old", None, "right"), ("new", "left", "right")]
    )


def test_a_tie_in_a_log_without_an_order_is_decided_again_when_its_columns_move(lake):
    def current(schema):
        log = lh.query("a.log", "SELECT * FROM e", inputs={"e": events("events", schema)})
        return lh.latest("a.current", log, key="id")

    lake.land("events", [{"id": 1, "a": 1, "b": 2, "t": at(0)}, {"id": 1, "a": 2, "b": 1, "t": at(0)}])
    lake.run(current("id int, a int, b int, t timestamp"))
    assert lake.rows("a.current", "id", "a", "b") == {(1, 2, 1): 1}
    lake.land("events", [{"id": 2, "a": 0, "b": 0, "t": at(1)}])
    lake.run(current("id int, b int, a int, t timestamp"))
    assert lake.rows("a.current", "id", "a", "b") == {(1, 1, 2): 1, (2, 0, 0): 1}
