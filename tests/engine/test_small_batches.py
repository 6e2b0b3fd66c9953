"""A small batch is one Spark query and one commit. It has no branch, and must still be safe from upkeep and `erase`."""

import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from pyiceberg.exceptions import CommitFailedException
from pyspark.sql.connect.client import SparkConnectClient

import lakehouse as lh
from lakehouse.errors import LostRace
from lakehouse.planning.times import LATEST
from lakehouse.storage.commits import fence
from lakehouse.storage.sides import abandon
from lakehouse.writing.batch import Batch
from tests.support.lake import at, events, row

raw = events("events")
clean = lh.by_row("clean.events", raw, dedupe_by="id", expect={"keyed": "key IS NOT NULL"})(lambda rows: rows)
hourly = lh.aggregate("features.hourly", window="1h", metrics={"rows": lh.count(clean)})


def cost_of_step(lake, monkeypatch, table):
    """Its Spark queries, and its commits by table."""
    queries, commits = [], Counter()
    to_table, command, commit = SparkConnectClient.to_table, SparkConnectClient.execute_command, fence.commit
    with monkeypatch.context() as patch:
        patch.setattr(SparkConnectClient, "to_table", lambda *given: queries.append(1) or to_table(*given))
        patch.setattr(SparkConnectClient, "execute_command", lambda *given: queries.append(1) or command(*given))
        patch.setattr(fence, "commit", lambda *given: commits.update([given[1].name]) or commit(*given))
        lake.step(table)
    return len(queries), dict(commits)


def test_each_table_takes_one_query_and_one_commit_and_a_quarantine_one_more_to_hold_its_rows(lake, monkeypatch):
    for minute in (0, 1):
        lake.land("events", [row(f"first{minute}", at(0, minute))])
        lake.run(hourly)
    lake.land("events", [row("a", at(0, 2)), row("a", at(0, 2)), row("b", at(1)), row("c", at(1), key=None)])
    assert cost_of_step(lake, monkeypatch, raw) == (1, {"raw.events": 1, "raw.events__files": 1})
    assert cost_of_step(lake, monkeypatch, clean) == (1, {"clean.events": 1, "clean.events__quarantine": 2})
    assert cost_of_step(lake, monkeypatch, hourly) == (1, {"features.hourly": 1})
    assert lake.rows(hourly, "window_start", "rows") == {(at(0), 3): 1, (at(1), 1): 1}
    assert lake.quarantine(clean, "reason", "origin", "event_time") == {("keyed", "0003.jsonl", at(1)): 1}


def test_rows_that_come_and_go_by_key_are_one_commit(lake, monkeypatch):
    latest = lh.latest("shop.latest", raw, key="id", order_by="t")
    lake.land("events", [row("a", at(0), "old"), row("b", at(0))])
    lake.run(latest)
    lake.land("events", [row("a", at(1), "new")])
    lake.run(raw)
    assert cost_of_step(lake, monkeypatch, latest)[1] == {"shop.latest": 1}
    assert lake.rows(latest, "id", "key") == {("a", "new"): 1, ("b", "k"): 1}


@pytest.mark.parametrize("partition", ["hour", "day"])
def test_the_run_puts_rows_in_the_partitions_that_iceberg_would(lake, partition):
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    times = [epoch - timedelta(microseconds=1), epoch, epoch - timedelta(days=400), at(0), at(0, 59), at(25)]
    lake.land("events", [row(str(number), time) for number, time in enumerate(times)])
    lake.run(table := events("events", partition=partition))
    own = f"_partition._event_{partition} = lake.system.{partition}s(t)"
    assert lake.sql(f"SELECT count_if({own}), count(DISTINCT _file) FROM lake.{table.name}")[0][:] == (6, 5)
    assert [
        found.id for found in lake.sql(f"SELECT id FROM lake.{table.name} WHERE t = '1969-12-31 23:59:59.999999Z'")
    ] == ["0"]


def step_with(lake, monkeypatch, table, before_its_commit):
    """Takes a step, and does something once its files are written."""
    publish, waiting = fence.publish, [before_its_commit]

    def publish_afterwards(*given, **named):
        if waiting:
            waiting.pop()()
        return publish(*given, **named)

    with monkeypatch.context() as patch:
        patch.setattr(fence, "publish", publish_afterwards)
        lake.step(table)


@pytest.fixture
def due(lake):
    """`clean` has one row to take and one to reject."""
    lake.land("events", [row("first", at(0))])
    lake.run(clean)
    lake.land("events", [row("good", at(0)), row("keyless", at(0), key=None)])
    lake.run(raw)
    yield
    lake.run(clean)
    assert lake.rows(clean, "id") == {"first": 1, "good": 1}
    assert lake.quarantine(clean, "reason") == {"keyed": 1}


@pytest.mark.usefixtures("due")
def test_a_batch_whose_quarantine_was_abandoned_is_not_published(lake, monkeypatch):
    with pytest.raises(LostRace):
        step_with(lake, monkeypatch, clean, lambda: abandon(lake.store, lake.store.reload(clean.name), LATEST))


@pytest.mark.usefixtures("due")
def test_a_batch_does_not_go_on_top_of_the_mark_of_an_erasure(lake, monkeypatch):
    def mark():
        Batch(lake.context, clean, lake.store.reload(clean.name)).publish_forgetting()

    with pytest.raises(LostRace, match="erased"):
        step_with(lake, monkeypatch, clean, mark)
    assert [path for path in lake.files_with("good") if path.startswith("warehouse/clean/")] == []


@pytest.mark.usefixtures("due")
def test_a_batch_is_not_published_once_its_files_might_soon_be_taken_for_orphans(lake, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fence, "new_batch_id", lambda: f"{int(time.time()) - 25 * 3600}_0")
        with pytest.raises(LostRace, match="over a day ago"):
            lake.step(clean)


@pytest.mark.usefixtures("due")
def test_a_commit_that_seemed_to_fail_and_lands_before_its_next_try_keeps_its_files(lake, monkeypatch):
    add, delayed = fence._add_snapshots, []

    def fail_and_land(store, state, *given):
        published = add(store, state, *given)
        if state.name == clean.name and not delayed:
            delayed.append(published)
            raise CommitFailedException("Another commit came first, and this one is still on its way.")
        return published

    with monkeypatch.context() as patch:
        patch.setattr(fence, "_add_snapshots", fail_and_land)
        (commit,) = lake.step(clean)
    assert commit.state.head_id == delayed[0].head_id
