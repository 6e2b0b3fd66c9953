"""Tables move at once, within a limit, and none holds back another that does not read it."""

import time
from collections import Counter
from datetime import timedelta
from threading import Barrier, Event, Lock

import pytest
from pyspark.sql import SparkSession

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from lakehouse.runtime.scheduling.polling import Polling
from lakehouse.runtime.work import step_now
from lakehouse.spark.procedures import Procedures
from tests.support.demo import eventually
from tests.support.lake import at, events, following, row

raw = events("events")


def same(rows):
    return rows


def copies(count, function=same):
    return [lh.by_row(f"clean.copy_{number}", raw)(function) for number in range(count)]


def build(lake, *tables):
    lake.land("events", [row("first", at(0))])
    lake.run(*tables)


def test_independent_tables_run_at_once_and_no_more_than_the_limit(lake):
    build(lake, *copies(4))
    both_inside, lock, inside, most = Barrier(2, timeout=60), Lock(), [], []

    def meets_another(rows):
        with lock:
            inside.append(rows)
            most.append(len(inside))
        both_inside.wait()
        time.sleep(0.5)  # in which a third would come in
        with lock:
            inside.pop()
        return rows

    lake.context.limits = Limits(parallel_steps=2)
    lake.land("events", [row("second", at(1))])
    lake.run(*(tables := copies(4, meets_another)))
    assert max(most) == 2
    assert all(lake.rows(table, "id") == {"first": 1, "second": 1} for table in tables)


def test_a_table_with_every_rests_between_batches_and_then_takes_all_that_came(lake):
    resting = lh.by_row("clean.resting", raw, every="6s")(same)
    build(lake, resting)
    began = time.monotonic()
    with following(lake, resting) as commits:
        for id_, table in (("second", resting), ("third", raw), ("fourth", resting)):
            lake.land("events", [row(id_, at(0))])
            eventually(lambda id_=id_, table=table: id_ in lake.rows(table, "id"), pause=0.1)
    assert time.monotonic() - began > 6
    assert sum(commit.written for commit in commits.all if commit.table is resting) == 3


def test_a_resting_table_takes_nothing_while_another_reader_of_its_input_does(lake):
    resting, (eager,) = lh.by_row("clean.resting", raw, every="1h")(same), copies(1)
    build(lake, resting, eager)
    with following(lake, resting, eager):
        for id_, table in (("second", resting), ("third", eager), ("fourth", eager)):
            lake.land("events", [row(id_, at(0))])
            eventually(lambda id_=id_, table=table: id_ in lake.rows(table, "id"), pause=0.1)
    assert set(lake.rows(resting, "id")) == {"first", "second"}


def test_the_end_of_a_rest_brings_the_next_poll_forward_unless_polls_are_costly():
    cheap, costly = Polling(60), Polling(60)
    for _ in range(3):
        costly.found_nothing(cpu_seconds=0.9)
        costly.begin()
    for polling in (cheap, costly):
        polling.come_at(time.monotonic() + 5)
    assert (cheap.seconds_left, costly.seconds_left) == (pytest.approx(5, abs=0.5), pytest.approx(30, abs=2))


def test_both_sides_of_a_diamond_reach_its_end_in_one_batch(lake):
    def slowly(rows):
        time.sleep(1)
        return rows

    quick, slow = lh.by_row("clean.quick", raw)(same), lh.by_row("clean.slow", raw)(slowly)
    both = lh.aggregate("features.both", window="1h", metrics={"a": lh.count(quick), "b": lh.count(slow)})
    build(lake, both)
    with following(lake, both) as commits:
        lake.land("events", [row("second", at(0))])
        eventually(lambda: lake.rows(both, "a", "b") == {(2, 2): 1}, pause=0.1)
    assert Counter(commit.table for commit in commits.all) == dict.fromkeys([raw, quick, slow, both], 1)


@pytest.mark.parametrize("place", ["Python", "Spark"])
def test_a_step_that_hangs_delays_only_its_readers_and_is_ended_and_tried_again(lake, place):
    tries, ended = [], Event()

    def hangs_once(rows):
        tries.append(time.monotonic())
        if len(tries) > 1:
            return rows
        try:
            if place == "Spark":
                rows.sparkSession.sql("SELECT reflect('java.lang.Thread', 'sleep', 500000L)").collect()
            while True:
                time.sleep(0.1)
        finally:
            ended.set()

    def declare(function):
        hung = lh.by_row("clean.hung", raw)(function)
        return lh.by_row("clean.reader", hung)(same), lh.by_row("clean.other", raw)(same)

    build(lake, *declare(same))
    reader, other = declare(hangs_once)
    lake.context.limits = Limits(step_timeout=timedelta(seconds=12))
    with following(lake, reader, other, warns=True) as commits:
        for id in ("second", "third"):
            lake.land("events", [row(id, at(1))])
            eventually(lambda id=id: id in lake.rows(other, "id"), pause=0.1)
        assert (len(tries), lake.rows(reader, "id")) == (1, {"first": 1})
        eventually(lambda: lake.rows(reader, "id") == {"first": 1, "second": 1, "third": 1}, pause=0.1)
    assert ended.wait(30)
    (warning,) = commits.warnings
    assert warning.startswith("clean.hung was stopped after 12s in its step for changes to consume")


def test_a_step_that_always_hangs_fails_a_run_and_one_that_was_given_up_commits_nothing(lake):
    may_go_on = Event()

    def stuck(rows):
        may_go_on.wait()  # which no interrupt ends
        return rows

    build(lake, *copies(1))
    lake.land("events", [row("second", at(1))])
    lake.run(raw)
    (table,) = copies(1, stuck)
    lake.context.limits = Limits(step_timeout=timedelta(seconds=1))
    with pytest.raises(lh.LakehouseError, match=r"clean.copy_0 was stopped after 2s .* raise step_timeout="):
        lake.run(table, warns=True)
    may_go_on.set()
    time.sleep(3)
    assert lake.rows(table, "id") == {"first": 1}


def test_live_batches_go_on_during_a_compaction_and_its_failure_is_not_the_tables(lake, monkeypatch):
    began, may_fail = Event(), Event()

    def compact(*_):
        began.set()
        may_fail.wait(120)
        raise OSError("The disk is full")

    build(lake, raw)
    monkeypatch.setattr(Procedures, "compact", compact)
    lake.context.limits = Limits(small_files=2)
    with following(lake, raw, warns=True) as commits:
        lake.land("events", [row("second", at(0))])
        assert began.wait(60)
        lake.land("events", [row("third", at(0))])
        eventually(lambda: "third" in lake.rows(raw, "id"), pause=0.1)
        may_fail.set()
        eventually(lambda: commits.warnings, pause=0.1)
    assert commits.warnings[0] == "Upkeep of raw.events failed, and will be tried again: OSError: The disk is full"


def test_an_ingest_goes_on_top_of_a_compaction(lake):
    for id in "ab":
        lake.land("events", [row(id, at(0))])
        lake.run(raw)
    lake.land("events", [row("c", at(0))])
    planned = lake.view(raw)
    lake.compact(raw)
    assert [commit.written for commit in step_now(planned, raw)] == [1]
    assert lake.rows(raw, "id") == Counter("abc")


def test_functions_that_name_the_same_temporary_view_take_turns(lake):
    def through_a_view(rows):
        rows.createOrReplaceTempView("shared")
        time.sleep(0.5)
        return SparkSession.active().sql("SELECT * FROM shared")

    tables = [lh.by_row(f"clean.{name}", events(name))(lambda rows: through_a_view(rows)) for name in "ab"]
    for number in range(2):  # slices, and then live batches
        for name in "ab":
            lake.land(name, [row(name, at(number))])
        lake.run(*tables)
    assert [lake.rows(table, "id") for table in tables] == [{"a": 2}, {"b": 2}]
    assert not copies(1)[0].makes_temporary_views


def test_spark_generates_code_for_all_but_tiny_steps_and_the_session_gets_its_settings_back(lake, spark):
    seen, key = [], "spark.sql.codegen.wholeStage"
    build(lake, *copies(1))
    spark.conf.set(key, "true")
    (table,) = copies(1, lambda rows: seen.append(spark.conf.get(key)) or rows)
    for limits in (Limits(), Limits(tiny_bytes=100)):
        lake.context.limits = limits
        lake.land("events", [row("more", at(1))])
        lake.run(table)
        assert spark.conf.get(key) == "true"
    assert seen == ["false", "false", "false", "true"]  # The first two calls check its contract and its columns.


@pytest.mark.parametrize("setting", [{"parallel_steps": 0}, {"parallel_steps": "4"}, {"step_timeout": "0s"}])
def test_a_limit_that_lets_nothing_run_is_refused(setting):
    with pytest.raises(lh.LakehouseError, match=f"^{next(iter(setting))} is"):
        lh.definitions([raw], start="2026-03-01", **setting)
