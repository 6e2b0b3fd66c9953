"""A table that two paths reach from one source shows only states that the source had."""

import random
import subprocess
import time
from itertools import accumulate

import pytest

import lakehouse as lh
from lakehouse.operations.status import statuses
from lakehouse.planning.inputs import Limits
from lakehouse.runtime.scheduling.barriers import Barriers
from lakehouse.runtime.upkeep.tidy import expire
from lakehouse.runtime.work import due, execute
from lakehouse.storage.lake import pauses
from tests.support.books import balance, entries, recorded, recording, total, traffic, transfer
from tests.support.command import LAKEHOUSE, lakehouse
from tests.support.demo import eventually
from tests.support.lake import following, hours


def shown(lake, table):
    return set(lake.rows(table, "credits", "debits"))


def waits_for(lake, table):
    return next(status.waits_for for status in statuses(lake.context) if status.table == table.name)


def test_a_paused_path_holds_the_reader_at_their_last_common_moment_and_status_names_it(lake):
    credits, debits = total("credit"), total("debit")
    books = balance(credits, debits)
    lake.land("entries", transfer(1))
    lake.run(books)
    lake.land("entries", transfer(2))
    lake.run(credits, debits)
    pauses.pause(lake.store, [debits.name])
    lake.land("entries", transfer(3))
    lake.run(books)
    assert (lake.rows(credits, "total"), shown(lake, books)) == ({6: 1}, {(3, 3)})
    assert waits_for(lake, books).startswith("books.debits, which is paused, to catch up with raw.entries")
    assert lake.verify(books).outcome == "right"
    pauses.resume(lake.store, [debits.name])
    lake.run(books)
    assert shown(lake, books) == {(6, 6)}


def test_shares_of_a_total_that_is_a_table_of_its_own_add_up_to_one(lake):
    credits = total("credit")
    sql = "SELECT id, amount / total AS share FROM e CROSS JOIN c WHERE side = 'credit'"
    shares = lh.query("books.shares", sql, inputs={"e": entries, "c": credits})
    lake.land("entries", transfer(1) + transfer(3))
    lake.run(credits)
    lake.land("entries", transfer(4))
    lake.step(entries)
    lake.step(shares)  # Its first build, while the total is behind.
    assert lake.rows(shares, "id", "share") == {(2, 0.25): 1, (6, 0.75): 1}
    assert lake.due(shares) is None
    lake.run(shares)
    assert lake.rows(shares, "id", "share") == {(2, 0.125): 1, (6, 0.375): 1, (8, 0.5): 1}


def test_a_path_whose_rows_did_not_change_need_not_commit_and_expiry_keeps_the_moment(lake):
    large = lh.by_row("books.large", entries)("SELECT * FROM rows WHERE amount > 9")
    credits, debits = total("credit", large), total("debit")
    books = balance(credits, debits)
    lake.land("entries", transfer(10))
    lake.run(books)
    head = lake.store.load(credits.name).head_id
    lake.land("entries", transfer(1))
    lake.run(credits, debits)
    assert lake.store.load(credits.name).head_id == head
    for number in (20, 30):  # The credits go on alone.
        lake.land("entries", transfer(number))
        lake.run(credits)
    lake.context.limits = Limits(snapshots=1)
    assert expire(lake.context, lake.store.load(large.name), at_least=1)
    lake.step(books)
    assert shown(lake, books) == {(10, 11)}


def test_a_reader_without_partitions_waits_for_the_repair_of_a_path(lake):
    current = lh.latest("books.current", entries, key="id", event_time="t", order_by=["amount"])
    hourly = lh.aggregate(
        "books.hourly", window="1h", metrics={"credited": lh.sum(current, "amount", where="side = 'credit'")}
    )
    credits, debits = total("credit", hourly, "credited"), total("debit", current)
    books = balance(credits, debits)
    lake.land("entries", transfer(1))
    lake.run(books)
    lake.land("entries", transfer(1, amount=7))
    for table in (entries, current, hourly, credits, debits, books):
        lake.step(table)
    assert lake.progress(hourly).pending
    assert (lake.rows(debits, "total"), shown(lake, books)) == ({7: 1}, {(1, 1)})
    assert waits_for(lake, books).startswith("books.hourly to be repaired")
    lake.run(books)
    assert shown(lake, books) == {(7, 7)}


def hourly_books(of):
    credits, debits = (
        lh.by_row(f"books.{side}s", of)(f"SELECT * FROM rows WHERE side = '{side}'") for side in ("credit", "debit")
    )
    metrics = {"credits": lh.sum(credits, "amount"), "debits": lh.sum(debits, "amount")}
    return credits, debits, lh.aggregate("books.hourly", window="1h", metrics=metrics)


def test_a_table_with_partitions_takes_one_moment_live_and_follows_the_backfill_of_one_path(lake):
    credits, _, books = hourly_books(entries)
    lake.land("entries", transfer(1))
    lake.run(books)
    lake.land("entries", transfer(2))
    for table in (entries, credits, books):
        lake.step(table)
    assert shown(lake, books) == {(1, 1)}
    lake.backfill(credits, hours(0, 1))
    assert shown(lake, books) == {(3, 3)}


def test_a_backfill_of_a_new_reader_first_brings_its_paths_together(lake):
    credits, debits, books = hourly_books(entries)
    for number, path in enumerate((credits, debits), 1):
        lake.land("entries", transfer(number))
        lake.run(path)
    lake.backfill(books, hours(0, 1))
    assert shown(lake, books) == {(3, 3)}


def test_a_table_with_partitions_writes_nothing_where_one_path_is_under_repair(lake):
    credits, debits, books = hourly_books(entries)
    lake.land("entries", transfer(1))
    lake.run(books)
    lake.sql("DELETE FROM lake.books.credits")
    lake.land("entries", transfer(2))
    for table in (entries, credits, debits, books):
        lake.step(table)
    assert shown(lake, books) == {(1, 1)}
    lake.run(books)
    assert shown(lake, books) == {(3, 3)}


def test_verify_finds_a_table_that_has_read_two_moments(lake, monkeypatch):
    credits = total("credit")
    books = balance(credits, total("debit"))
    lake.land("entries", transfer(1))
    lake.run(books)
    lake.land("entries", transfer(2))
    lake.run(credits)
    with monkeypatch.context() as patch:
        patch.setattr("lakehouse.runtime.work.at_one_moment", lambda view, _: view)
        lake.step(books)
    assert shown(lake, books) == {(3, 1)}
    with pytest.raises(lh.LakehouseError, match="at different moments"):
        lake.verify(books)
    lake.run(books)
    assert (shown(lake, books), lake.verify(books).outcome) == ({(3, 3)}, "right")


def test_paths_that_never_see_the_same_head_still_meet(lake):
    """A new transfer comes before every step, so without barriers the two would pass each other for ever."""
    credits, debits = total("credit"), total("debit")
    books = balance(credits, debits)
    lake.land("entries", transfer(1))
    lake.run(books)
    barriers = Barriers(lake.view(books), lake.context.tables)
    for number, table in enumerate((credits, debits, credits), 2):
        lake.land("entries", transfer(number))
        lake.step(entries)
        view = lake.view(books)
        view = view.at(barriers.stops(view, table, is_following=True))
        list(execute(view, table, due(view, table).step))
    lake.step(books)
    assert shown(lake, books) == {(6, 6)}


@pytest.mark.parametrize("is_repaired", [False, True], ids=["a path rests", "a path is always being repaired"])
def test_steady_traffic_starves_no_reader_and_shows_no_other_state(lake, tmp_path, is_repaired):
    if is_repaired:
        current = lh.latest("books.current", entries, key="id", event_time="t", order_by=["amount"])
        credited = {"credited": lh.sum(current, "amount", where="side = 'credit'")}
        credits = total("credit", lh.aggregate("books.hourly", window="1h", metrics=credited), "credited")
        debits, rows = total("debit", current), lambda number: transfer(1, amount=number)
    else:
        credits, debits, rows = total("credit"), total("debit", every="3s"), transfer
    sink = recording(balance(credits, debits), path := tmp_path / "states")
    lake.land("entries", transfer(1, amount=0))
    lake.run(sink)
    with traffic(lake, rows) as landed, following(lake, sink):
        eventually(lambda: len(recorded(path)) >= 3, pause=0.1)
    had = [0, *(landed if is_repaired else accumulate(landed))]
    assert set(recorded(path)) <= {(amount, amount) for amount in had}


DEFINITIONS = """
from pathlib import Path

import lakehouse as lh
from tests.support.books import balance, entries, recording, total

credited = lh.by_row("books.credited", entries)("SELECT * FROM rows WHERE side = 'credit'")
books = balance(total("credit", credited), total("debit", every="4s"))
defs = lh.definitions([recording(books, Path("states"))], start="2026-03-01")
"""


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_a_sink_on_a_diamond_gets_only_true_states_through_pauses_and_kills(lake, tmp_path, monkeypatch, pytestconfig):
    (tmp_path / "definitions.py").write_text(DEFINITIONS)
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    draw, path, kills, seen = random.Random(1), tmp_path / "states", 0, set()

    def commits():
        state = lake.store.load(entries.name)
        seen.update(s.snapshot_id for s in (state.ancestry() if state else ()) if s.summary["added-records"])
        return len(seen)

    def await_more_states():
        count = len(recorded(path))
        eventually(lambda: len(recorded(path)) >= count + 3, seconds=120, pause=0.1)

    with traffic(lake, seconds=0.3) as landed:
        while commits() < 500:
            with subprocess.Popen([LAKEHOUSE, "run", "--follow"], cwd=tmp_path) as run:
                try:
                    await_more_states()
                    paused = draw.choice(["books.credited", "books.credits", "books.debits"])
                    lakehouse("pause", paused, cwd=tmp_path)
                    time.sleep(draw.uniform(2, 10))
                    lakehouse("resume", paused, cwd=tmp_path)
                    await_more_states()
                    time.sleep(draw.uniform(0, 10))
                finally:
                    run.kill()
                    kills += 1
    lakehouse("run", cwd=tmp_path)
    states, had = recorded(path), [(amount, amount) for amount in accumulate(landed, initial=0)]
    print(f"{commits()} commits of the source, {kills} kills, {len(states)} states")
    assert set(states) <= set(had)
    assert states == sorted(states)
    assert states[-1] == had[-1]
