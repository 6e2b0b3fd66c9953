"""Ways in which rows could be lost, doubled or wrong without a word."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from pyiceberg.exceptions import CommitStateUnknownException
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.declaring.screening import Screened
from lakehouse.operations.status import statuses
from lakehouse.planning.inputs import Limits
from lakehouse.spark.tables import Tables
from lakehouse.storage.commits import fence
from tests.support.lake import at, events, row

raw = events("events")
clean = lh.by_row("clean.events", raw)(lambda rows: rows)


def test_a_rebuild_from_another_source_says_what_it_would_lose_before_and_when_it_does(lake):
    gone = lake.land("events", [row(str(n), at(0)) for n in range(5)])
    lake.land("events", [row(str(n), at(0)) for n in (5, 6)])
    lake.run(clean)
    gone.unlink()
    lake.context.tables = []  # The old source is no longer declared.
    renamed = events("renamed", reader=lh.Files("events"))
    loss = "replaces its 7 rows with what raw.renamed (2 rows) can give, so rows that only the former raw.events had"
    with pytest.raises(lh.LakehouseError) as refusal:
        lake.run(lh.by_row("clean.events", renamed)(lambda rows: rows))
    assert loss in str(refusal.value)
    (warning,) = lake.run(lh.by_row("clean.events", renamed, version=2)(lambda rows: rows), warns=True).warnings
    assert loss in warning

    lake.sql(f"CALL lake.system.rollback_to_snapshot('clean.events', {warning.split()[-1].rstrip('.')})")
    lake.run(clean)
    assert lake.rows(clean, "id") == Counter("0123456")


def test_a_variable_in_a_condition_or_a_query_stays_text(lake):
    source = events("events", expect={"other": "key != '${y}'"})
    marked = lh.by_row("clean.marked", source)("SELECT id, t, '${env:HOME}' AS mark FROM rows")
    lake.land("events", [row("named", at(0), "${x}"), row("empty", at(0), "")])
    lake.run(marked)
    lake.erase(source, "key = '${x}'")
    assert lake.rows(marked, "id", "mark") == {("empty", "${env:HOME}"): 1}


@pytest.mark.parametrize("kind", ["source", "by_row", "reference"])
def test_a_row_is_screened_once_even_if_its_verdict_changes_with_the_clock(lake, kind, is_tiny):
    expect, ids = {"moody": "hash(id, current_timestamp()) % 2 = 0"}, [str(n) for n in range(200)]
    stamped = lh.by_row("clean.events", raw, dedupe_by="id", expect={"moody": "hash(id, at) % 2 = 0"}, unchecked=True)
    table = {
        "source": events("events", expect=expect),
        "by_row": stamped("SELECT *, now() AS at FROM rows"),
        "reference": lh.reference("raw.events", lh.Files("events"), schema="id string", key="id", expect=expect),
    }[kind]
    for batch in (ids[:100], ids[100:]):  # a rebuild, and then a live batch
        lake.land("events", [row(id, at(0, seconds=int(id))) for id in batch])
        lake.run(table)
    stored, rejected = (
        lake.rows(table, "id"),
        Counter(r.split('"')[3] for r in lake.quarantine(table, "record").elements()),
    )
    assert stored + rejected == Counter(ids)
    assert min(len(stored), len(rejected)) > 50


def test_a_batch_whose_verdicts_hold_is_written_once(lake, compiled, monkeypatch):
    lake.context.limits = Limits(tiny_bytes=0)
    written, write = [], Tables.write
    monkeypatch.setattr(Tables, "write", lambda *given: written.append(given[2].name()[-1]) or write(*given))
    checked = lh.by_row("clean.checked", raw, dedupe_by="id", expect={"keyed": "key IS NOT NULL"})(lambda rows: rows)
    for batch in ([row("a", at(0)), row("b", at(0), None), "broken"], [row("c", at(0), None), "broken"], ["broken"]):
        lake.land("events", batch)
        lake.run(checked)
    assert Counter(written) == {"events": 3, "events__quarantine": 3, "checked": 2, "checked__quarantine": 2}


def test_a_tiny_batch_is_read_once_unless_its_rejected_rows_are_many_or_long(lake, monkeypatch):
    lake.context.limits = Limits(fetched_rows=1000)
    monkeypatch.setattr("lakehouse.spark.fetching._BYTES", 50_000)
    second_queries, find = [], Screened._found_again
    monkeypatch.setattr(Screened, "_found_again", lambda self: second_queries.append(1) or find(self))
    landed = Counter()
    for broken, is_read_twice in ((["a 'b' \\ \t é"] * 3, False), (["bad"] * 1001, True), (["x" * 50_000, "y"], True)):
        second_queries.clear()
        lake.land("events", [row("good", at(0)), *broken])
        lake.run(raw)
        landed.update(broken)
        assert (lake.quarantine(raw, "record"), bool(second_queries)) == (landed, is_read_twice)


@pytest.mark.parametrize("is_external", [False, True], ids=["source", "external"])
def test_a_row_dated_ahead_takes_no_watermark_past_the_clock(lake, is_external):
    now = datetime.now(UTC)
    if is_external:
        lake.sql("CREATE NAMESPACE lake.shop")
        lake.sql("CREATE TABLE lake.shop.plays AS SELECT 'slip' id, 'other' key, now() + INTERVAL 8 HOURS t")
    lake.land("plays", [row("slip", now + timedelta(hours=8), "other")])
    plays = lh.external("shop.plays", event_time="t") if is_external else events("plays")
    joined = lh.interval_join("features.joined", raw, plays, key="key", after="1h", how="left")
    lake.land("events", [row("open", now - timedelta(minutes=5)), row("closed", now - timedelta(hours=2))])

    (warning,) = lake.run(joined, warns=True).warnings
    assert f"{plays.name} has a row dated " in warning
    assert lake.rows(joined, "id") == {"closed": 1}
    (status,) = (status for status in statuses(lake.context) if status.table == plays.name)
    assert status.watermark <= datetime.now(UTC)
    assert "ahead of the clock" in status.warnings[0]
    assert lake.run(joined, warns=True).all == []


@pytest.mark.parametrize("lands", ["during the clean-up", "after the run", "after the next run", "never"])
def test_a_commit_with_an_unknown_outcome_loses_and_doubles_nothing(lake, monkeypatch, lands, is_tiny):
    lake.run(raw)
    lake.land("events", [row("good", at(0)), "broken"], "a.jsonl")
    commit_table, discard, delayed = lake.store.catalog.commit_table, fence.discard, []

    def time_out(table, requirements, updates):
        if table.name() == ("raw", "events") and any(getattr(u, "ref_name", "") == "main" for u in updates):
            delayed.append((table, requirements, updates))
            raise CommitStateUnknownException("504 Gateway Timeout")
        return commit_table(table, requirements, updates)

    def land(moment):
        if moment == lands and delayed:
            commit_table(*delayed.pop())

    with monkeypatch.context() as patch:
        patch.setattr(lake.store.catalog, "commit_table", time_out)
        patch.setattr(fence, "discard", lambda *given: land("during the clean-up") or discard(*given))
        with pytest.raises(lh.LakehouseError, match="504 Gateway Timeout"):
            lake.run(raw)
    land("during the clean-up"), land("after the run")
    lake.run(raw)
    if lands == "after the next run":
        with pytest.raises(Exception, match="main"):
            land(lands)
    assert (lake.rows(raw, "id"), lake.quarantine(raw, "record")) == ({"good": 1}, {"broken": 1})
    assert lake.rows("raw.events__files", "name") == {"a.jsonl": 1}


def test_new_columns_and_the_record_that_makes_all_pending_are_one_commit(lake, monkeypatch):
    lake.land("events", [row("a", at(0))])
    lake.run(clean)
    reshaped = lh.by_row("clean.events", raw)(lambda rows: rows.select("t", F.length("id").alias("id")))
    lake.context.tables, commit_table, seen = [raw, reshaped], lake.store.catalog.commit_table, set()

    def watch(*given):
        response = commit_table(*given)
        state = lake.store.load(clean.name)
        seen.add(
            ("key" in state.iceberg.schema().column_names, bool(state.progress.requests or state.progress.pending))
        )
        return response

    monkeypatch.setattr(lake.store.catalog, "commit_table", watch)
    lake.backfill(reshaped)
    assert seen == {(False, True)}
    assert lake.rows(clean, "id") == {1: 1}


@pytest.mark.parametrize("name", ["raw.events", "raw.events__quarantine"])
def test_a_table_that_was_upgraded_to_format_3_is_refused_before_a_write(lake, name):
    lake.run(raw)
    lake.sql(f"ALTER TABLE lake.{name} SET TBLPROPERTIES ('format-version' = '3')")
    before = set((lake.home / "warehouse").rglob("*"))
    lake.land("events", [row("a", at(0)), "broken"])
    with pytest.raises(lh.LakehouseError, match=f"{name} was upgraded to Iceberg format 3"):
        lake.run(raw)
    assert set((lake.home / "warehouse").rglob("*")) == before


@pytest.mark.timeout(150)
@pytest.mark.parametrize("table", [raw, clean], ids=["a live batch", "a slice"])
def test_a_race_that_is_always_lost_ends_in_a_failure_that_names_the_cause(lake, monkeypatch, table):
    lake.land("events", [row("a", at(0))])
    lake.context.limits = Limits(tiny_bytes=0)
    open_branch, tries = fence.open_branch, []

    def open_and_lose(store, state, batch):
        branch = open_branch(store, state, batch)
        if state.name == table.name:
            tries.append(batch)
            monkeypatch.setattr(fence, "staged", lambda *_: None)  # as if someone removed each branch
        return branch

    monkeypatch.setattr(fence, "open_branch", open_and_lose)
    with pytest.raises(lh.LakehouseError, match=f"{table.name} could not commit in 8 tries, because its branch was"):
        lake.run(clean)
    assert len(tries) <= 9


def test_the_mean_of_bigints_outlasts_a_sum_that_does_not_fit(lake, compiled):
    source, big = events("events", "t timestamp, ns bigint"), 1_800_000_000_000_000_000
    means = lh.aggregate("features.means", window="1h", metrics={"mean": lh.mean(source, "ns")})
    for values, mean in (([big] * 2, 1.8e18), ([big] * 4, 1.8e18), ([-big] * 6 + [13], 1.0)):
        lake.land("events", [{"t": at(0), "ns": value} for value in values])
        lake.run(means)
        assert lake.rows(means, "mean") == {mean: 1}
        assert lake.verify(means).outcome == "right"
