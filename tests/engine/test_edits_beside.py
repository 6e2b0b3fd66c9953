"""An edited table is built again beside its old rows, and one commit swaps them."""

from collections import Counter
from datetime import UTC, datetime

import pytest

import lakehouse as lh
from lakehouse.errors import OutdatedCode
from lakehouse.execution.code import Code
from lakehouse.operations.plan import plan
from lakehouse.operations.status import statuses
from lakehouse.planning.inputs import Limits
from lakehouse.runtime.pipeline import with_upstream
from tests.support.lake import at, events, hours, row
from tests.support.shop import Shop

OLD = "SELECT id, customer, cents FROM orders"
NEW = "SELECT id, 2 * cents AS doubled, upper(customer) AS customer, cents FROM orders"


class Killed(BaseException):
    pass


@pytest.fixture
def shop(lake):
    shop = Shop(lake)
    shop.change(**{f"o{id}": ("ann" if id % 3 else "cyrilla", id) for id in range(1, 13)})
    lake.run(shop.orders)
    lake.context.limits = Limits(tiny_bytes=0, slice_bytes=lake.store.load("shop.orders").size // 2)
    return shop


def whole(lake, table):
    return Counter(tuple(each.items()) for each in lake.iceberg(table).scan().to_arrow().to_pylist())


def files(lake, table):
    return {task.file.file_path for task in lake.iceberg(table).scan().plan_files()}


def successors(lake):
    return [name for name in lake.store.locations() if "__successor" in name]


def deploy(lake, *tables):
    lake.context.tables = with_upstream(tables)
    return tables[0]


def step_to_the_first_slice(lake, table):
    while not any(commit.state.progress.operation == "rebuild" for commit in lake.step(table)):
        pass
    assert successors(lake)


def test_the_old_rows_stay_until_one_commit_brings_the_new_ones_and_their_columns(lake, shop):
    def declared(sql):
        table = shop.query(sql)
        return deploy(lake, table, lh.query("shop.large", "SELECT id FROM q WHERE cents > 9", inputs={"q": table}))

    declared(OLD)
    lake.run(*lake.context.tables)
    old, readers_files = whole(lake, "shop.q"), files(lake, "shop.large")
    declared(NEW)
    planned = {item.table: item for item in plan(lake.context)}["shop.q"]
    assert (planned.action, planned.bytes) == ("rebuild", lake.store.load("shop.orders").size)

    warnings, cents = set(), {id: id for id in range(1, 13)}
    while whole(lake, "shop.q") == old:
        warnings.update(next(item for item in statuses(lake.context) if item.table == "shop.q").warnings)
        if len(warnings) == 2 and 2 in cents:
            shop.change(o1=("ann", 7), o2=None, o3=None, o4=("ann", 8), o5=None, o6=None)
            cents = {id: value for id, value in (cents | {1: 7, 4: 8}).items() if id not in (2, 3, 5, 6)}
            lake.run(shop.orders)
        assert lake.step(declared(NEW))  # Each step has definitions of its own, as after a restart.
    assert any("has the rows of its old code" in text and "of 16 buckets of keys to go" in text for text in warnings)
    assert lake.iceberg("shop.q").schema().column_names == ["id", "doubled", "customer", "cents"]
    assert lake.rows("shop.q", "id", "doubled") == {(id, 2 * value): 1 for id, value in cents.items()}
    assert lake.sql("SELECT sum(doubled) FROM lake.shop.q")[0][0] == 2 * sum(cents.values())

    lake.run(*lake.context.tables)
    assert (files(lake, "shop.large"), successors(lake), plan(lake.context)) == (readers_files, [], [])
    shop.change(o12=None, o13=("bob", 20))
    lake.run(*lake.context.tables)
    assert lake.rows("shop.large", "id") == {10: 1, 11: 1, 13: 1}
    assert {lake.verify(table).outcome for table in lake.context.tables} == {"right"}


def test_after_a_kill_at_any_commit_either_code_goes_on_from_whole_rows_and_the_right_memory(lake, shop, monkeypatch):
    def declared(function):
        return deploy(lake, shop.query(f"SELECT customer, {function} AS {function[:3]} FROM orders GROUP BY 1"))

    def commit_and_maybe_die(*arguments):
        nonlocal commits_left
        response, commits_left = commit(*arguments), commits_left - 1
        if commits_left == 0:
            raise Killed
        return response

    expected = {
        "avg(cents)": {("ann", 6.0): 1, ("cyrilla", 7.5): 1},
        "string(avg(1))": {("ann", "1.0"): 1, ("cyrilla", "1.0"): 1},
    }
    (old, new), commit, commits_left = expected, lake.store.catalog.commit_table, -1
    lake.run(declared(old))
    monkeypatch.setattr(lake.store.catalog, "commit_table", commit_and_maybe_die)
    seen = set()
    for number in range(1, 40):
        commits_left = number
        try:
            while lake.step(declared(new)):
                pass
        except Killed:
            shown = old if lake.iceberg("shop.q").schema().column_names[1] == old[:3] else new
            seen.add(shown == old)
            assert lake.rows("shop.q", "customer", shown[:3]) == expected[shown]
        else:
            break
        if shown == new:
            old, new = new, old
    assert (seen, commits_left > 0) == ({True, False}, True)
    commits_left = -1
    shop.change(o1=("ann", 9))
    lake.run(table := declared("avg(cents)"))
    shop.change(o3=None)
    lake.run(table)
    assert lake.rows(table, "customer", "avg") == {("ann", 7.0): 1, ("cyrilla", 9.0): 1}


def test_a_table_with_partitions_is_swapped_with_its_quarantine_and_can_go_back(lake):
    def declared(measure, **keywords):
        sql = f"SELECT date_trunc('HOUR', t) AS hour, {measure} FROM e GROUP BY ALL"
        hourly = lh.query("m.hourly", sql, inputs={"e": raw}, **keywords)
        return deploy(lake, lh.query("m.copy", "SELECT * FROM h", inputs={"h": hourly}), hourly), hourly

    raw, lake.context.limits = events("e"), Limits(slice_bytes=0)
    lake.land("e", [row("a", at(0)), row("b", at(0, 1)), row("c", at(1), "other")])
    lake.run(*declared("key, count(*) AS n", sort_by="key"))
    copy, hourly = declared("max(id) AS last", expect={"early": "last < 'c'"})
    lake.run(copy, complete=True)
    assert whole(lake, hourly) == whole(lake, copy) == {(("hour", at(0)), ("last", "b")): 1}
    assert lake.quarantine(hourly, "reason") == {"early": 1}

    lake.land("e", [row("d", at(1, 1), "other")])
    copy, hourly = declared("key, count(*) AS n")
    lake.backfill(hourly, hours(0, 1))
    lake.run(copy)
    assert lake.rows(copy, "hour", "key", "n") == {(at(0), "k", 2): 1, (at(1), "other", 2): 1}
    assert (lake.quarantine(hourly, "reason"), successors(lake)) == ({}, [])


def test_the_old_code_cancels_the_rebuild_and_goes_on_where_it_was(lake, shop):
    lake.run(old := deploy(lake, shop.query(OLD)))
    before = files(lake, old)
    step_to_the_first_slice(lake, deploy(lake, shop.query(NEW)))
    deploy(lake, old)
    assert plan(lake.context) == []
    shop.change(o20=("bob", 1))
    lake.run(old)
    assert (before < files(lake, old), lake.rows(old, "id").total(), successors(lake)) == (True, 13, [])


def test_a_run_that_still_has_the_old_code_neither_drops_the_successor_nor_undoes_the_swap(lake, shop):
    earlier, later = (Code(name, datetime(2026, 1, day, tzinfo=UTC)) for day, name in enumerate(["old", "new"], 1))
    lake.context.code = earlier
    lake.run(old := shop.query(OLD))
    lake.context.code = later
    step_to_the_first_slice(lake, new := shop.query(NEW))
    lake.context.code = earlier
    shop.change(o20=("bob", 1))
    lake.run(old)
    assert successors(lake)
    lake.context.code = later
    lake.run(new)
    lake.context.code = earlier
    with pytest.raises(OutdatedCode):
        lake.step(old)
    assert lake.rows(new, "doubled")[2] == 2


def test_a_run_that_resumes_the_rebuild_ends_with_the_newest_rows_downstream(lake, shop, monkeypatch):
    def declared(sql):
        return deploy(lake, lh.query("shop.total", "SELECT sum(cents) AS total FROM q", inputs={"q": shop.query(sql)}))

    monkeypatch.setattr("lakehouse.runtime.scheduling.loop._SECONDS_BETWEEN_LOOKS", 0.01)  # A poll sees the swap first.
    lake.run(declared(OLD))
    (edited,) = (total := declared(f"{OLD} WHERE id > 1")).upstream
    while "swap" not in repr(lake.due(edited).plan[1]):
        lake.step(edited)
    shop.change(o20=("bob", 100))
    lake.run(total)
    assert lake.rows(total, "total") == {177: 1}


def test_a_reader_of_the_new_column_waits_for_it(lake, shop):
    def declared(sql, column):
        middle = lh.query("shop.middle", "SELECT * FROM q", inputs={"q": shop.query(sql)})
        return deploy(lake, lh.query("shop.total", f"SELECT sum({column}) AS total FROM m", inputs={"m": middle}))

    lake.run(declared(OLD, "cents"))
    lake.run(total := declared(NEW, "doubled"))
    assert lake.rows(total, "total") == {156: 1}


def test_an_erasure_reaches_a_rebuild_that_is_under_way(lake, shop):
    lake.run(old := deploy(lake, shop.query(OLD)))
    step_to_the_first_slice(lake, new := deploy(lake, shop.query(f"{OLD} WHERE id > 1")))
    assert any(path.startswith("warehouse/shop/q/") for path in lake.files_with("cyrilla"))
    deploy(lake, old)
    lake.erase(shop.log, "customer = 'cyrilla'")
    assert lake.files_with("cyrilla") == []
    lake.run(deploy(lake, new))
    assert lake.rows(new, "customer") == {"ann": 7}


def test_an_edit_stops_if_the_old_code_could_not_bring_the_rows_back(lake):
    def counts(table, window):
        return deploy(lake, lh.aggregate("m.counts", window=window, metrics={"n": lh.count(table)}))

    raw, lake.context.clock = events("e", retention="2h"), lambda: at(9)
    lake.land("e", [row("a", at(0)), row("b", at(8))])
    lake.run(counts(raw, "1h"))
    with pytest.raises(lh.LakehouseError, match=r"now reads raw\.other.* only the former raw\.e had are lost"):
        lake.run(counts(events("other"), "1h"))
    counts(raw, "1h")
    lake.maintain()
    assert lake.rows(raw, "id") == {"b": 1}
    with pytest.raises(lh.LakehouseError, match=r"its window changed\. Nothing was changed"):
        lake.run(counts(raw, "30m"))
    assert lake.rows("m.counts", "n") == {1: 2}
