from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Barrier

import pytest
from pyiceberg.exceptions import CommitStateUnknownException

import lakehouse as lh
from lakehouse.errors import LostRace
from lakehouse.operations.backfill import Backfill
from lakehouse.planning.ranges import Ranges
from lakehouse.storage.commits import fence
from tests.support.command import ROOT, lakehouse
from tests.support.killed_run import killed_in_commit
from tests.support.lake import at, events, row

raw = events("events", partition="day")
clean = lh.by_row("clean.events", raw, expect={"has_key": "key IS NOT NULL"})(lambda rows: rows)
defs = lh.definitions([clean], start="2026-03-01")


def land_batch(lake, number):
    """One good row, one that the source quarantines and one that cleaning does."""
    rows = [row(f"good{number}", at(number)), f"broken{number}", row(f"keyless{number}", at(number), key=None)]
    lake.land("events", rows, f"{number}.jsonl")


def assert_each_once(lake, batches):
    def each(*forms):
        return Counter(form.format(number) for number in range(batches) for form in forms)

    assert lake.rows(raw, "id") == each("good{}", "keyless{}")
    assert lake.quarantine(raw, "record") == each("broken{}")
    assert lake.rows("raw.events__files", "name") == each("{}.jsonl")
    assert lake.rows(clean, "id") == each("good{}")
    assert lake.quarantine(clean, "origin") == each("{}.jsonl")


@pytest.mark.parametrize("table", [raw, clean], ids=["source", "derived"])
def test_two_runs_from_the_same_position_commit_once(lake, monkeypatch, table, is_tiny):
    land_batch(lake, 0)
    lake.run(clean)
    land_batch(lake, 1)
    if table is clean:
        lake.run(raw)
    snapshots = len(lake.iceberg(table).snapshots())
    both_staged, publish = Barrier(2, timeout=120), fence.publish

    def publish_together(store, base, *arguments, **keywords):
        if base.name == table.name:
            both_staged.wait()
        return publish(store, base, *arguments, **keywords)

    with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(fence, "publish", publish_together)
        runs = [pool.submit(lake.step, table) for _ in range(2)]
    assert Counter(type(run.exception()) for run in runs) == {type(None): 1, LostRace: 1}
    assert len(lake.iceberg(table).snapshots()) == snapshots + 1

    lake.run(clean)
    assert_each_once(lake, 2)
    for name in (table.name, f"{table.name}__quarantine"):
        assert set(lake.iceberg(name).refs()) <= {"main", "lakehouse_progress"}
        on_disk = list((lake.home / "warehouse").joinpath(*name.split(".")).rglob("*.parquet"))
        assert len(on_disk) == len(list(lake.iceberg(name).scan().plan_files()))


def test_runs_that_start_together_on_an_empty_lake_agree(lake):
    land_batch(lake, 0)
    with ThreadPoolExecutor() as pool:
        for run in [pool.submit(lake.run, clean) for _ in range(3)]:
            run.result()
    assert_each_once(lake, 1)


def test_processes_that_share_the_sqlite_catalog_meet_no_lock_error(lake):
    with ThreadPoolExecutor() as pool:
        runs = []
        for number in range(4):
            land_batch(lake, number)
            runs.append(pool.submit(lakehouse, "run", "--module", __name__, cwd=ROOT))
    assert not any("locked" in run.result().stderr for run in runs)
    assert_each_once(lake, 4)


def test_a_run_killed_before_during_or_after_any_commit_loses_and_doubles_nothing(lake):
    land_batch(lake, 0)
    lake.run(clean)
    published = set()
    for commit in count(1):
        land_batch(lake, commit)
        was_killed = killed_in_commit(commit, "run", "--module", __name__, cwd=ROOT)
        published.add((f"good{commit}" in lake.rows(raw, "id"), f"broken{commit}" in lake.quarantine(raw, "record")))
        lake.run(clean)
        assert_each_once(lake, commit + 1)
        if not was_killed:
            break
    # It died before the publish, between the publish and its quarantine, and after both.
    assert published == {(False, False), (True, False), (True, True)}


def test_a_commit_whose_reply_is_lost_is_found_and_not_repeated(lake, monkeypatch):
    land_batch(lake, 0)
    lake.run(clean)
    commit_table, lost = lake.store.catalog.commit_table, []

    def lose_the_reply(table, requirements, updates):
        response = commit_table(table, requirements, updates)
        if response.metadata.current_snapshot_id != table.metadata.current_snapshot_id:
            lost.append(table.name())
            raise CommitStateUnknownException("The connection was reset")
        return response

    monkeypatch.setattr(lake.store.catalog, "commit_table", lose_the_reply)
    land_batch(lake, 1)
    lake.run(clean)
    assert len(lost) == 5
    assert_each_once(lake, 2)


def test_rolling_a_source_back_restores_its_ledger_and_quarantine(lake):
    land_batch(lake, 0)
    lake.run(clean)
    good = lake.iceberg(raw).current_snapshot().snapshot_id
    land_batch(lake, 1)
    land_batch(lake, 2)
    lake.run(clean)

    (lake.home / "landing/events/2.jsonl").unlink()
    lake.sql(f"CALL lake.system.rollback_to_snapshot('raw.events', {good})")
    lake.run(clean)
    assert_each_once(lake, 2)


def plan_a_rebuild(lake, table, ranges):
    Backfill(lake.context, [table], ranges).request()
    return lake.view(table)


def test_rows_appended_during_a_rebuild_stay(lake):
    land_batch(lake, 0)
    lake.run(clean)
    day = Ranges.between(at(0), at(24))
    planned = plan_a_rebuild(lake, clean, day)

    lake.land("events", [row("meanwhile", at(1))])
    lake.run(raw)
    lake.step(clean)
    lake.rebuild(planned, clean, day)

    assert lake.rows(clean, "id") == {"good0": 1, "meanwhile": 1}
    assert not lake.progress(clean).pending


def test_a_rebuild_does_not_clear_what_became_pending_after_it_began(lake):
    lake.land("events", [row("a", at(0)), row("b", at(1))])
    lake.run(clean)
    day = Ranges.between(at(0), at(24))
    planned = plan_a_rebuild(lake, clean, day)

    lake.sql("DELETE FROM lake.raw.events WHERE id = 'b'")
    lake.step(clean)
    lake.rebuild(planned, clean, day)
    assert lake.progress(clean).pending == day

    lake.run(clean)
    assert lake.rows(clean, "id") == {"a": 1}


def test_a_rebuild_that_is_overtaken_by_a_merge_plans_again(lake):
    hourly = lh.aggregate("features.hourly", window="1h", metrics={"rows": lh.count(raw)})
    lake.land("events", [row("a", at(0))])
    lake.run(hourly)
    day = Ranges.between(at(0), at(24))
    planned = plan_a_rebuild(lake, hourly, day)

    lake.land("events", [row("b", at(0))])
    lake.run(raw)
    lake.step(hourly)
    with pytest.raises(LostRace):
        lake.rebuild(planned, hourly, day)

    lake.run(hourly)
    assert lake.rows(hourly, "rows") == {2: 1}
