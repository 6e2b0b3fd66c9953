"""Cost follows the change, and not the number of tables."""

import cProfile
import pstats
from collections import Counter

import pytest

import lakehouse as lh
from lakehouse.operations.status import statuses
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.runtime.scheduling.scope import History
from tests.support.demo import eventually
from tests.support.lake import Lake, at, events, following
from tests.support.wide import build_empty, built_chains


def count_loads(lake, monkeypatch):
    loads, load_table = Counter(), lake.store.catalog.load_table

    def counting(name):
        loads[name if isinstance(name, str) else ".".join(name)] += 1
        return load_table(name)

    monkeypatch.setattr(lake.store.catalog, "load_table", counting)
    return loads


def wait_for_polls(commits, count):
    goal = commits.idle_polls + count
    eventually(lambda: commits.idle_polls >= goal, pause=0.05)


def test_an_idle_poll_loads_nothing_and_a_change_loads_only_what_is_downstream(lake, monkeypatch):
    tables = built_chains(lake.context, 8)
    with following(lake, *tables) as commits:
        wait_for_polls(commits, 2)
        loads = count_loads(lake, monkeypatch)
        wait_for_polls(commits, 3)
        assert not loads
        lake.land("orders_3", [{"id": "a", "shop": "s", "amount": 2, "placed_at": at(0)}])
        eventually(lambda: any(commit.table.name == "totals.orders_3" for commit in commits.all), pause=0.1)
        wait_for_polls(commits, 3)
    assert {name.partition(".")[2].partition("__")[0] for name in loads} == {"orders_3"}
    assert lake.rows("totals.orders_3", "cents") == {200: 1}


@pytest.mark.parametrize("scope", [None, History()], ids=["a live run", "a run for history"])
def test_a_run_with_nothing_to_do_loads_each_table_once(home, monkeypatch, scope):
    tables = built_chains((lake := Lake(home, spark=None)).context, 4)
    loads = count_loads(lake, monkeypatch)
    Scheduler(lake.context, tables, scope=scope).catch_up()
    assert {table.name for table in tables} < loads.keys()
    assert set(loads.values()) == {1}


def test_a_catalog_that_cannot_tell_what_has_moved_is_asked_for_a_few_tables_at_each_poll(home, monkeypatch):
    tables = built_chains((lake := Lake(home, spark=None)).context, 8)
    monkeypatch.setattr(lake.store, "locations", lambda: None)
    first = lake.view(*tables)
    for table in tables:
        lake.iceberg(table).transaction().set_properties(moved="yes").commit_transaction()
    second = first.refreshed()
    assert len(second.moved_since(first)) == 20
    assert len(second.refreshed().moved_since(first)) == 40


def test_a_view_that_meets_a_reader_which_is_ahead_of_its_input_loads_that_too(lake):
    raw = events("events")
    lake.run(clean := lh.by_row("clean.events", raw)(lambda rows: rows))
    old = lake.view(clean)
    lake.land("events", [{"id": "a", "t": at(0)}])
    lake.run(clean)
    assert old.reloaded([clean]).state(raw).rows == 1
    assert old.state(raw).rows == 0


def test_a_chain_of_30_diamonds_takes_no_more_work_than_its_size(home):
    def calls_for(diamonds):
        lake, top = Lake(home, spark=None), events(f"top_{diamonds}", idle_after="1s")
        for number in range(diamonds):
            sides = [lh.by_row(f"d{diamonds}.{side}_{number}", top)(lambda rows: rows) for side in "ab"]
            top = lh.interval_join(f"d{diamonds}.join_{number}", *sides, key="key")
        lake.context.tables = tables = with_upstream([top])
        build_empty(lake.context, tables)
        with cProfile.Profile() as profile:  # Calls are counted, since one pause of the machine outlasts them all.
            (scheduler := Scheduler(lake.context, tables)).catch_up()
            assert not any(map(scheduler.failures.stops, tables))
            assert not any(status.error for status in statuses(lake.context))
            lh.definitions([top], start="2026-03-01")
        return pstats.Stats(profile).total_calls

    calls_for(1)  # which imports what is needed
    assert calls_for(30) < 2 * 3 * calls_for(10)  # three times the size
