"""Pausing tables and cancelling backfills."""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event

import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.operations.backfill import Backfill, Cancelled
from lakehouse.operations.status import statuses
from lakehouse.planning.inputs import Limits
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.runtime import control
from tests.support.command import ROOT, lakehouse
from tests.support.demo import eventually
from tests.support.lake import at, events, following, hour, hours, row

raw = events("events")


def pipeline(function=lambda rows: rows):
    clean = lh.by_row("clean.events", raw)(function)
    hourly = lh.aggregate("features.hourly", key="key", window="1h", metrics={"n": lh.count(clean)})
    return clean, hourly


def fixed(rows):
    return rows.withColumn("key", F.upper("key"))


defs = lh.definitions(pipeline(fixed), start="2026-03-01")


def command(*arguments, code=0):
    return lakehouse(*arguments, "--module", __name__, cwd=ROOT, code=code)


def keys(lake, table):
    return "".join(key for _, key in sorted(lake.rows(table, table.event_time, "key")))


def cancel(lake, table):
    view = lake.view(*lake.context.tables)
    return list(control.cancel(view, control.open_backfills(view, table)))


@pytest.fixture
def built(lake):
    """Four hours of history by the faulty code. Then the fix is deployed, and slices hold one partition."""
    lake.land("events", [row(str(number), at(number, 30)) for number in range(4)])
    lake.run(*pipeline())
    lake.context.limits, lake.context.tables = Limits(slice_bytes=0), [raw, *pipeline(fixed)]
    return lake.context.tables[1:]


def test_a_live_run_obeys_a_pause_and_catches_up_after_the_resume(lake, built):
    _, hourly = built
    with following(lake, hourly) as commits:
        assert command("pause", "clean.events").stdout.startswith("Paused clean.events.")
        polls = commits.idle_polls
        eventually(lambda: commits.idle_polls > polls + 1, pause=0.1)
        lake.land("events", [row("new", at(4))])
        eventually(lambda: commits.all, pause=0.1)
        polls = commits.idle_polls
        eventually(lambda: commits.idle_polls > polls + 1, pause=0.1)
        assert [commit.table for commit in commits.all] == [raw]
        status = json.loads(command("status", "--json").stdout)
        assert [item["paused"] for item in status] == [False, True, False]
        assert status[1]["waits_for"] == "lakehouse resume clean.events"
        assert command("resume").stdout == "Resumed clean.events.\n"
        eventually(lambda: keys(lake, hourly) == "kkkkK", pause=0.1)


def test_status_names_the_input_whose_step_goes_first(lake, built):
    clean, _ = built
    lake.land("events", [row("new", at(3, 40))])
    lake.run(clean)
    assert statuses(lake.context)[2].waits_for == "a run: changes to consume"
    lake.land("events", [row("newer", at(3, 50))])
    assert statuses(lake.context)[2].waits_for == "a run: changes to consume, after raw.events"
    lake.run(raw)
    assert statuses(lake.context)[2].waits_for == "a run: changes to consume, after clean.events"


def test_a_pause_of_everything_holds_even_tables_that_do_not_exist_yet(lake):
    lake.land("events", [row("a", at(0))])
    command("pause")
    assert "Paused, and so not up to date: clean.events and 2 more" in command("run").stderr
    assert lake.store.load(raw.name) is None
    command("resume", "raw.events")
    lake.run(*pipeline())
    assert (lake.rows(raw, "id"), lake.store.load("clean.events")) == ({"a": 1}, None)


def test_what_would_rewrite_a_paused_table_is_refused_and_a_paused_reader_follows_later(lake, built):
    clean, hourly = built
    control.pause(lake.context, [hourly])
    for refused in (lambda: lake.backfill(hourly), lambda: lake.erase(raw, "id = '0'")):
        with pytest.raises(lh.LakehouseError, match=r"features.hourly is paused. Nothing was changed"):
            refused()
    assert "0" in lake.rows(raw, "id")
    assert lake.maintain()[-1] == "features.hourly: paused, so left as it is"
    lake.backfill(clean, hours(0, 2))
    assert (keys(lake, clean), keys(lake, hourly)) == ("KKkk", "kkkk")
    control.resume(lake.context, [hourly])
    lake.run(hourly)
    assert keys(lake, hourly) == "KKkk"


@pytest.mark.parametrize("ranges", [hours(0, 4), ALL_TIME], ids=["a range", "all"])
def test_a_cancel_keeps_what_was_rebuilt_lets_readers_follow_and_says_that_the_range_is_mixed(lake, built, ranges):
    clean, hourly = built
    Backfill(lake.context, [clean], ranges).request()
    lake.rebuild(lake.view(clean), clean, hours(0, 1))
    said = command("backfill", "clean.events", "--cancel").stdout
    assert "lakehouse backfill clean.events --from 2026-03-01T01:00 --to 2026-03-01T04:00" in said

    commits = lake.run(hourly)
    assert (commits.rebuilt(clean), commits.rebuilt(hourly)) == ([], [hour(0)])
    assert keys(lake, clean) == keys(lake, hourly) == "Kkkk"
    assert [(item.mixed, bool(item.pending)) for item in statuses(lake.context)[1:]] == [
        (hours(1, 4), False),
        (hours(0, 0), False),
    ]
    assert statuses(lake.context)[1].warnings[0].startswith("clean.events is mixed: a backfill was cancelled")
    assert "has no backfill under way" in command("backfill", "clean.events", "--cancel", code=1).stderr

    lake.backfill(clean, hours(1, 4))
    assert keys(lake, hourly) == "KKKK"
    assert not statuses(lake.context)[1].warnings


def test_a_cancel_drops_nothing_that_a_repair_or_another_backfill_needs(lake, built):
    clean, hourly = built
    (first := Backfill(lake.context, [clean], hours(0, 4))).request()
    Backfill(lake.context, [clean], hours(3, 4)).request()
    lake.sql("UPDATE lake.raw.events SET key = 'x' WHERE id = '1'")
    lake.step(clean)
    list(control.cancel(lake.view(hourly), [first.cause]))
    lake.run(hourly)
    assert keys(lake, clean) == keys(lake, hourly) == "kXkK"


def test_a_backfill_that_changes_a_columns_type_cannot_be_left_half_done(lake, built):
    clean, hourly = pipeline(lambda rows: rows.withColumn("id", F.col("id").cast("int")))
    lake.context.tables = [raw, clean, hourly]
    Backfill(lake.context, [clean], ALL_TIME).request()
    assert "clean.events is still rebuilt for" in command("backfill", "clean.events", "--cancel").stdout
    lake.run(hourly)
    assert lake.rows(clean, "id") == dict.fromkeys(range(4), 1)


@pytest.mark.parametrize("hangs", [False, True])
def test_a_cancel_ends_the_backfills_own_run_and_the_slice_under_way_commits_nothing(lake, built, hangs):
    began, was_cancelled = Event(), Event()

    def slow(rows):
        began.set()
        assert was_cancelled.wait(120)
        return fixed(rows)

    clean, hourly = pipeline(slow)
    lake.context.tables, lake.context.limits = [raw, clean, hourly], Limits()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(lake.backfill, clean, hours(0, 4))
        assert began.wait(60)
        assert [commit.table for commit in cancel(lake, hourly)] == [clean, hourly]
        has_ended = not hangs or wait([run], 40).done
        was_cancelled.set()
    assert has_ended
    with pytest.raises(Cancelled, match=r"The backfill of clean.events was cancelled"):
        run.result()
    assert lake.run(hourly).rebuilt(hourly) == []
    assert keys(lake, clean) == "kkkk"


def test_the_backfill_of_a_keyed_table_can_be_cancelled(lake, built):
    def totals(factor):
        return lh.by_key("features.totals", inputs={"rows": raw}, key="key")(
            f"SELECT key, {factor} * count(*) AS n FROM rows GROUP BY key"
        )

    lake.run(totals(1))
    lake.context.tables = [raw, doubled := totals(2)]
    Backfill(lake.context, [doubled], ALL_TIME).request()
    cancel(lake, doubled)
    lake.run(doubled)
    assert lake.rows(doubled, "n") == {4: 1}
    assert statuses(lake.context)[1].warnings[0].endswith("lakehouse backfill features.totals --all")
