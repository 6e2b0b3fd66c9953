"""A join looks its window's rows up, which changes no row. The expected rows are worked out by hand."""

from collections import Counter
from dataclasses import replace
from decimal import Decimal

import pytest

import lakehouse as lh
from tests.support.lake import at, events, hours, row
from tests.support.look_ups import copies, look_up_eagerly


@pytest.fixture
def found(lake, monkeypatch):
    return look_up_eagerly(lake, monkeypatch)


def pairs(lake, joined):
    return sorted(lake.rows(joined, "id", "id_right").elements(), key=str)


def test_batches_read_the_copies_in_place_of_the_window_with_its_late_rows(lake, found):
    shown = events("shown", "id string, key int, t timestamp")
    played = events("played", "id string, key bigint, t timestamp")
    joined = lh.interval_join("j.joined", shown, played, key="key", after="3h", how="left")
    lake.land("shown", [row("a", at(0, 10), 1), row("b", at(1, 10), 2), row("c", at(1, 20), 3), row("d", at(3), 4)])
    lake.land("played", [row("pa", at(1, 30), 1), row("none", at(3), 9)])
    lake.run(joined)
    assert copies(lake) == []

    lake.land("shown", [row("late", at(2, 5), 5), row("e", at(3, 5), 6)])
    lake.run(joined)
    lake.land("played", [row("pb", at(3, 1), 2), row("pl", at(3, 2), 5)])
    lake.run(joined)
    (task,) = lake.iceberg(shown).scan("id = 'c'", selected_fields=["id"]).plan_files()
    lake.iceberg(shown).io.delete(task.file.file_path)
    lake.land("played", [row("pc", at(3, 3), 3)])
    lake.run(joined)
    assert pairs(lake, joined) == [("a", "pa"), ("b", "pb"), ("c", "pc"), ("late", "pl")]

    lake.land("played", [row("far", at(7, 30), 9)])
    lake.run(joined)
    assert [id_ for id_, play in pairs(lake, joined) if play is None] == ["d", "e"]
    assert (set(found), lake.progress(joined).sides) == ({"raw.shown", "raw.played"}, {})


def test_a_backfill_a_new_column_and_an_erasure_upstream_reach_the_copies(lake, found):
    raw, played = events("shown"), events("played")

    def declare(sql):
        shown = lh.by_row("c.shown", raw)(sql)
        joined = lh.interval_join("j.joined", shown, played, key="key", after="9h")
        lake.context.tables = [joined, *joined.ancestors]
        return shown, joined

    def play(name, key, minute):
        lake.land("played", [row(name, at(4, minute), key)])
        lake.run(joined)

    shown, joined = declare("SELECT id, key, t FROM rows")
    lake.land("shown", [row("ann", at(1), "a"), row("zenobia", at(2), "z"), row("x", at(4), "x")])
    play("p0", "nobody", 0)
    play("p1", "nobody", 1)
    shown, joined = declare("SELECT upper(id) AS id, key, t FROM rows")
    lake.backfill(shown, hours(2, 3))
    play("p2", "z", 2)
    assert pairs(lake, joined) == [("ZENOBIA", "p2")]

    shown, joined = declare("SELECT upper(id) AS id, key, t, length(id) AS letters FROM rows")
    lake.backfill(shown, hours(1, 2))
    play("p3", "a", 3)
    assert lake.rows(joined, "id", "letters") == {("ZENOBIA", None): 1, ("ANN", 3): 1}
    assert any(b"ZENOBIA" in path.read_bytes() for path in copies(lake))

    lake.erase(raw, "id = 'zenobia'")
    assert lake.files_with("ZENOBIA") == []
    assert not any(b"ZENOBIA" in path.read_bytes() for path in copies(lake))


def test_keys_that_are_equal_though_of_unlike_types_still_match(lake, found):
    shown, played = events("shown"), events("played", "id string, key int, t timestamp")
    joined = lh.interval_join("j.joined", shown, played, key="key", after="9h")
    lake.land("shown", [row("a", at(1), "007"), row("b", at(3), "1")])
    for minute, key in enumerate([5, 7]):
        lake.land("played", [row(f"p{key}", at(4, minute), key)])
        lake.run(joined)
    assert pairs(lake, joined) == [("a", "p7")]


def test_the_same_join_in_sql_looks_its_rows_up_too(lake, found):
    sql = """SELECT s.id, s.t, p.id AS id_right FROM shown s JOIN played p
             ON p.key = s.key AND p.t BETWEEN s.t AND s.t + INTERVAL 3 HOURS"""
    joined = lh.query("j.joined", sql, inputs={"shown": events("shown"), "played": events("played")})
    lake.land("shown", [row("a", at(1), "a"), row("b", at(2), "b"), row("old", at(0), "c")])
    lake.land("played", [row("early", at(2, 30), "d")])
    lake.run(joined)
    lake.land("shown", [row("d", at(2, 20), "d"), row("e", at(3), "e")])
    lake.land("played", [row("pb", at(3, 10), "b"), row("pc", at(3, 10), "c"), row("pe", at(3, 10), "e")])
    lake.run(joined)
    assert pairs(lake, joined) == [("b", "pb"), ("d", "early"), ("e", "pe")]
    assert set(found) == {"raw.shown", "raw.played"}


def test_a_left_join_in_sql_looks_up_the_matches_of_the_rows_that_are_newly_decided(lake, found):
    sql = """SELECT s.id, s.t, p.id AS id_right FROM shown s LEFT JOIN played p
             ON p.key = s.key AND p.t BETWEEN s.t AND s.t + INTERVAL 3 HOURS"""
    joined = lh.query("j.joined", sql, inputs={"shown": events("shown"), "played": events("played")})
    lake.land("shown", [row("a", at(0), "a"), row("b", at(1), "b"), row("c", at(1, 5), "c"), row("d", at(1, 9), None)])
    lake.land("shown", [row("undecided", at(2), "b")])
    lake.land("played", [row("pa", at(0, 30), "a"), row("pb", at(3, 30), "b")])
    lake.run(joined)
    lake.land("played", [row("again", at(4), "b"), row("too late", at(4, 30), "c"), row("keyless", at(4), None)])
    assert lake.run(joined).rebuilt(joined) == []
    assert pairs(lake, joined) == [("a", "pa"), ("b", "again"), ("b", "pb"), ("c", None), ("d", None)]
    assert set(found) == {"raw.shown", "raw.played"}


def test_totals_over_a_subquery_in_time_take_back_the_rows_that_a_new_match_changes(lake, found):
    def counted(name, metric, test):
        sql = f"""SELECT date_trunc('HOUR', t) AS hour, count(*) AS n, {metric} AS value FROM (
            SELECT *, EXISTS (SELECT 1 FROM played p WHERE p.key = s.key AND p.t BETWEEN s.t AND s.t + INTERVAL 3 HOURS)
                AS was_played FROM shown s) WHERE {test} GROUP BY ALL"""
        return lh.query(name, sql, inputs=inputs)

    inputs = {"shown": events("shown"), "played": events("played")}
    plays, unplayed = counted("j.plays", "count_if(was_played)", "true"), counted("j.left", "min(id)", "NOT was_played")
    lake.land("shown", [row("a", at(0), "a"), row("b", at(1), "b"), row("c", at(1, 5), "c"), row("d", at(1, 9), "d")])
    lake.land("played", [row("pd", at(2), "d")])
    lake.run(plays, unplayed)
    lake.land("shown", [row("e", at(2), "d"), row("f", at(2), "f")])
    lake.land("played", [row("again", at(2, 1), "d"), row("pa", at(2, 2), "a")])
    assert lake.run(plays, unplayed).rebuilt(plays) == []
    assert set(lake.rows(plays, "hour", "n", "value")) == {(at(0), 1, 1), (at(1), 3, 1), (at(2), 2, 1)}
    assert set(lake.rows(unplayed, "hour", "n", "value")) == {(at(1), 2, "b"), (at(2), 1, "f")}
    assert set(found) == {"raw.shown", "raw.played"}

    lake.land("played", [row("pb", at(2, 3), "b")])  # The least value goes, and only the rows can tell the next.
    lake.run(unplayed)
    assert set(lake.rows(unplayed, "hour", "n", "value")) == {(at(1), 1, "c"), (at(2), 1, "f")}


@pytest.mark.parametrize(("type_", "shown_key"), [("bigint", 7), ("string", "007")])
def test_keys_of_unlike_types_meet_as_in_a_plain_join(lake, found, type_, shown_key):
    shown = events("shown", f"id string, key {type_}, t timestamp")
    played = events("played", "id string, key int, t timestamp")
    joined = lh.interval_join("j.joined", shown, played, key="key", after="9h")
    lake.land("shown", [row("a", at(1), shown_key), *(row("other", at(2), key) for key in range(10, 40))])
    for minute, key in enumerate([5, 7]):
        lake.land("played", [row(f"p{key}", at(4, minute), key)])
        lake.run(joined)
    assert pairs(lake, joined) == [("a", "p7")]
    assert found


@pytest.mark.parametrize("changed", [3, 700], ids=["listed", "joined"])
def test_rows_are_found_by_a_key_of_decimals(lake, found, changed):
    log = events("prices", "id decimal(30,2), t timestamp, cents int")
    prices = lh.latest("shop.prices", log, key="id")
    ids = [Decimal(10**25 + number) + Decimal("0.25") for number in range(-600, 600)]
    for hour, own in enumerate([ids, ids[:changed], ids[-changed:]]):
        lake.land("prices", [{"id": str(id), "t": at(hour), "cents": hour} for id in own])
        lake.run(prices)
    expected = dict.fromkeys(ids, 0) | dict.fromkeys(ids[:changed], 1) | dict.fromkeys(ids[-changed:], 2)
    assert lake.rows(prices, "id", "cents") == Counter(expected.items())
    assert "shop.prices" in found


def test_the_look_ups_of_a_chain_of_inner_joins_over_one_changed_table_grow_with_its_length(lake, found):
    def chain(joins):
        steps = " ".join(f"JOIN nodes n{step + 1} ON n{step + 1}.id = n{step}.next" for step in range(joins))
        sql = f"SELECT n0.id, n{joins}.id AS reached FROM nodes n0 {steps}"
        return lh.query(f"graph.after{joins}", sql, inputs={"nodes": nodes})

    def land(changed):
        following.update(changed)
        lake.land("nodes", [{"id": id, "next": next_} for id, next_ in changed.items()])
        lake.run(nodes)

    nodes, following = lh.reference("graph.nodes", lh.Files("nodes"), schema="id long, next long", key="id"), {}
    lake.context.limits = replace(lake.context.limits, tiny_bytes=0)
    land({id: (id + 1) % 40 for id in range(40)})
    lake.run(table := chain(8))
    land({20: 3, 30: 99})
    found.clear()
    lake.run(table)
    reached = {id: id for id in following}
    for _ in range(8):
        reached = {id: following[at] for id, at in reached.items() if following[at] in following}
    assert dict(lake.rows(table, "id", "reached").keys()) == reached
    assert 8 <= found.count("graph.nodes") <= 5 * 8  # A turn for each slot would take 72.
