"""A join's index spares it the scan of its window, and changes no row. The expected rows are worked out by hand."""

import pytest

import lakehouse as lh
from lakehouse.spark.hashing import sieve
from lakehouse.spark.index import BLOCK, in_blocks
from tests.support.indexes import index_eagerly
from tests.support.lake import at, events, hours, row


@pytest.fixture
def lookups(lake, monkeypatch):
    return index_eagerly(lake, monkeypatch)


def pairs(lake, joined):
    return sorted(lake.rows(joined, "id", "id_right").elements(), key=str)


def test_batches_read_the_index_in_place_of_the_window_with_its_late_rows_and_trim_it(lake, lookups):
    shown = events("shown", "id string, key int, t timestamp")
    played = events("played", "id string, key bigint, t timestamp")
    joined = lh.interval_join("j.joined", shown, played, key="key", after="3h", how="left")
    lake.land("shown", [row("a", at(0, 10), 1), row("b", at(1, 10), 2), row("c", at(1, 20), 3), row("d", at(3), 4)])
    lake.land("played", [row("pa", at(1, 30), 1), row("none", at(3), 9)])
    lake.run(joined)
    assert not lake.progress(joined).sides

    lake.land("shown", [row("late", at(2, 5), 5), row("e", at(3, 5), 6)])
    lake.run(joined)
    for table in (shown, played):
        for task in lake.iceberg(table).scan(f"t < '{at(3).isoformat()}'").plan_files():
            lake.iceberg(table).io.delete(task.file.file_path)
    lookups.clear()
    lake.land("played", [row("pb", at(3, 20), 2), row("pl", at(3, 21), 5)])
    lake.run(joined)
    assert pairs(lake, joined) == [("a", "pa"), ("b", "pb"), ("late", "pl")]
    assert [len(blocks) for blocks in lookups] == [2, 1]

    lake.land("played", [row("far", at(7, 30), 9)])
    lake.land("shown", [row("f", at(7, 30), 7)])
    lake.run(joined)
    assert [id_ for id_, play in pairs(lake, joined) if play is None] == ["c", "d", "e"]
    assert set(lake.rows("j.joined__left_rows", "c0")) == {"d"}  # the partition before the window is kept


def test_a_backfill_a_new_column_and_an_erasure_upstream_reach_the_index(lake, lookups):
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
    assert any("__left_rows" in path for path in lake.files_with("ZENOBIA"))

    lake.erase(raw, "id = 'zenobia'")
    assert lake.files_with("ZENOBIA") == []
    assert sum(map(bool, lookups)) >= 2


def test_keys_that_are_equal_but_may_hash_apart_are_not_indexed(lake, lookups):
    shown, played = events("shown"), events("played", "id string, key int, t timestamp")
    joined = lh.interval_join("j.joined", shown, played, key="key", after="9h")
    lake.land("shown", [row("a", at(1), "007"), row("b", at(3), "1")])
    for minute, key in enumerate([5, 7]):
        lake.land("played", [row(f"p{key}", at(4, minute), key)])
        lake.run(joined)
    assert (pairs(lake, joined), lookups, lake.progress(joined).sides) == ([("a", "p7")], [], {})


def test_the_buckets_of_many_additions_are_merged_and_still_find_every_row(lake, lookups, monkeypatch):
    monkeypatch.setattr("lakehouse.spark.index.BUCKETS", 2)
    monkeypatch.setattr("lakehouse.planning.indexes._IN_A_PAUSE", 2)
    shown, played = events("shown"), events("played")
    joined = lh.interval_join("j.joined", shown, played, key="key", after="9h")
    lake.land("played", [row("none", at(2), "nobody")])
    for minute in range(4):
        lake.land("shown", [row(f"{key}{minute}", at(1, 10 * minute), key) for key in "abcdefgh"])
        lake.run(joined)
    buckets = [bucket for bucket in lake.rows("j.joined__left_keys", "_bucket").elements() if bucket is not None]
    assert sorted(buckets) == [0, 1]

    lake.land("played", [row("p", at(2, 5), "b")])
    lake.run(joined)
    assert pairs(lake, joined) == [(f"b{minute}", "p") for minute in range(4)]
    assert [len(blocks) for blocks in lookups] == [3]  # the last row is not behind the watermark, and so not indexed


@pytest.mark.parametrize("count", [0, 1, 200, 201, 6400, 6401])
def test_any_number_of_blocks_selects_just_those(spark, count):
    blocks = list(range(0, 3 * count, 3))
    found = spark.range(20_000).toDF(BLOCK).where(in_blocks(blocks)).collect()
    assert sorted(row[0] for row in found) == blocks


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
    monkeypatch.setattr("lakehouse.spark.keys._MAX_PROBING_KEYS", 0)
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
