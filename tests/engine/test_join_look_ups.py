"""A join looks its window's rows up, which changes no row. The expected rows are worked out by hand."""

import pytest

import lakehouse as lh
from lakehouse.spark.hashing import sieve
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


def test_keys_that_are_equal_though_of_unlike_types_are_scanned_for(lake, found):
    shown, played = events("shown"), events("played", "id string, key int, t timestamp")
    joined = lh.interval_join("j.joined", shown, played, key="key", after="9h")
    lake.land("shown", [row("a", at(1), "007"), row("b", at(3), "1")])
    for minute, key in enumerate([5, 7]):
        lake.land("played", [row(f"p{key}", at(4, minute), key)])
        lake.run(joined)
    assert (pairs(lake, joined), "raw.shown" in found) == ([("a", "p7")], False)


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


def test_a_sieve_keeps_every_row_of_its_keys_and_few_others(spark):
    keys = spark.range(0, 4_000_000, 2).selectExpr("int(id) AS wanted")
    kept = sieve(spark.range(0, 4_000_000, 101), ["id"], keys).selectExpr(
        "count_if(id % 2 = 0)", "count_if(id % 2 = 1)"
    )
    wanted, others = kept.collect()[0]
    assert (wanted, others < wanted / 100) == (len(range(0, 4_000_000, 202)), True)


@pytest.mark.parametrize(("type_", "shown_key", "is_sieved"), [("bigint", 7, True), ("string", "007", False)])
def test_a_batch_of_too_many_keys_to_look_up_sieves_the_window(lake, monkeypatch, type_, shown_key, is_sieved):
    sieves = []
    monkeypatch.setattr("lakehouse.spark.keys.MAX_PROBING_KEYS", 0)
    monkeypatch.setattr("lakehouse.spark.keys._MIN_PROBED_ROWS", 0)
    monkeypatch.setattr("lakehouse.kinds.interval_join.sieve", lambda *given: sieves.append(given) or sieve(*given))
    shown = events("shown", f"id string, key {type_}, t timestamp")
    played = events("played", "id string, key int, t timestamp")
    joined = lh.interval_join("j.joined", shown, played, key="key", after="9h")
    lake.land("shown", [row("a", at(1), shown_key), *(row("other", at(2), key) for key in range(10, 40))])
    for minute, key in enumerate([5, 7]):
        lake.land("played", [row(f"p{key}", at(4, minute), key)])
        lake.run(joined)
    assert (pairs(lake, joined), bool(sieves)) == ([("a", "p7")], is_sieved)
