import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from threading import Event

import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.execution.code import Code
from lakehouse.operations.backfill import Backfill
from lakehouse.operations.forecast import forecast
from lakehouse.operations.status import statuses
from lakehouse.planning.inputs import Limits
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.storage.commits import claims, fence
from tests.support.lake import Commits, at, events, hour, hours, row

raw = events("events")


def pipeline(function=lambda rows: rows, **settings):
    clean = lh.by_row("clean.events", raw, **settings)(function)
    return clean, lh.aggregate("features.hourly", key="key", window="1h", metrics={"n": lh.count(clean)})


def fixed(rows):
    return rows.withColumn("key", F.upper("key"))


def deploy(lake, *tables, code):
    lake.context.tables, lake.context.code = [raw, *tables], Code(code)
    return tables


@pytest.fixture
def built(lake):
    """Four hours of history by the faulty code. Then the fix is deployed, and slices hold one partition."""
    lake.land("events", [row(str(number), at(number, 30)) for number in range(4)])
    lake.run(pipeline()[1])
    lake.context.limits = Limits(slice_bytes=0)
    return deploy(lake, *pipeline(fixed), code="fixed")


def keys(lake, table):
    return "".join(key for _, key in sorted(lake.rows(table, table.event_time, "key")))


def test_a_fix_reaches_just_the_range_asked_for_and_downstream_follows_once(lake, built):
    clean, hourly = built
    commits = lake.backfill(clean, Ranges.between(at(1, 45), at(3)))
    assert commits.rebuilt(clean) == commits.rebuilt(hourly) == [hour(1), hour(2)]
    assert keys(lake, clean) == keys(lake, hourly) == "kKKk"
    assert lake.run(hourly).all == []
    assert not [name for name in lake.iceberg(clean).properties if "claim" in name]


def test_a_backfill_that_was_stopped_goes_on_unless_the_code_has_changed(lake, built):
    def stop_after_the_first_slice():
        Backfill(lake.context, [clean], hours(0, 4)).request()
        lake.rebuild(lake.view(clean), clean, hours(0, 1))

    clean, hourly = built
    stop_after_the_first_slice()
    commits = lake.backfill(clean, hours(0, 4))
    assert commits.rebuilt(clean) == [hour(1), hour(2), hour(3)]
    assert keys(lake, hourly) == "KKKK"

    stop_after_the_first_slice()
    lake.context.limits = Limits()
    clean, hourly = deploy(lake, *pipeline(lambda rows: rows.withColumn("key", F.lit("x"))), code="fixed again")
    lake.backfill(clean, hours(0, 4))
    assert keys(lake, hourly) == "xxxx"


def test_two_overlapping_backfills_end_right(lake, built):
    clean, hourly = built
    with ThreadPoolExecutor() as pool:
        for run in [pool.submit(lake.backfill, clean, ranges) for ranges in (hours(0, 2), hours(1, 3))]:
            run.result()
    assert keys(lake, clean) == keys(lake, hourly) == "KKKk"
    assert not lake.progress(hourly).pending


def test_a_run_that_still_holds_the_fault_leaves_the_backfill_alone_and_makes_way(lake, built):
    clean, hourly = built
    old = replace(lake.context, code=Code("faulty"))
    Backfill(lake.context, [clean], hours(0, 1)).request()

    commits = Commits(warns=True)
    Scheduler(old, [raw, *pipeline()], commits).follow(timedelta(0), linger=None, lifetime=timedelta(days=1))
    assert commits.all == []
    assert "code that has changed since this run began" in commits.warnings[0]

    lake.run(hourly)
    assert keys(lake, hourly) == "Kkkk"

    lake.sql("UPDATE lake.raw.events SET id = 'changed' WHERE id = '0'")
    Scheduler(old, [raw, *pipeline()], commits).catch_up()
    assert (keys(lake, clean), lake.progress(clean).pending) == ("Kkkk", hours(0, 1))


@pytest.mark.parametrize("newer_run", ["a backfill", "a live batch", None])
def test_a_run_that_fails_makes_way_only_if_newer_code_has_taken_the_table_over(lake, newer_run):
    lake.land("events", [row("0", at(0, 30))])
    lake.run(pipeline()[1])
    clean, hourly = deploy(lake, *pipeline(lambda rows: rows.withColumn("added", F.lit(1))), code="wider")
    narrow = replace(lake.context, code=Code("narrow"))
    lake.land("events", [row("1", at(1, 30))])
    lake.backfill(clean) if newer_run == "a backfill" else lake.run(hourly)
    if newer_run is None:  # The narrow code is itself the newer, and its successor would fail too.
        narrow = replace(narrow, code=Code("narrow"))
    lake.land("events", [row("2", at(2, 30))])

    scheduler = Scheduler(narrow, [raw, *pipeline()], commits := Commits(warns=True))
    started, lifetime = time.monotonic(), 60 if newer_run else 8
    scheduler.follow(timedelta(seconds=0.2), linger=None, lifetime=timedelta(seconds=lifetime))
    assert (time.monotonic() - started < lifetime) == bool(newer_run)
    assert "no longer gives its column added" in str(scheduler.failures.errors[0])
    assert any("code that has changed since this run began" in text for text in commits.warnings) == bool(newer_run)

    lake.run(hourly)
    assert lake.rows(clean, "id", "added")[("2", 1)] == 1


def test_a_slice_that_another_run_holds_governs_the_drift_until_its_claim_lapses(lake, built, monkeypatch):
    clean, hourly = built
    lake.context.max_drift = timedelta(hours=1)
    Backfill(lake.context, [clean], hours(0, 4)).request()
    held = claims.Claim("another run", hours(0, 1))
    assert claims.take(lake.store, clean.name, held)
    assert not claims.take(lake.store, clean.name, claims.Claim("too late", hours(0, 2)))

    commits, passes = Commits(), iter(range(3))
    scheduler = Scheduler(lake.context, [clean], commits)
    scheduler.catch_up(until=lambda: bool(commits.all) and next(passes) == 2)
    assert commits.rebuilt(clean) == [hour(1)]
    status = {item.table: item for item in statuses(lake.context)}
    assert (status[clean.name].waits_for, status[clean.name].rebuilding) == ("1 slice under way", hours(0, 1))
    assert list(status[clean.name].global_watermarks.values()) == [at(0, 30)]

    monkeypatch.setattr(claims, "LIFETIME", timedelta(seconds=1))
    claims.renew(lake.store, clean.name, held)
    assert lake.run(hourly).rebuilt(clean) == [hour(0), hour(2), hour(3)]


def test_new_data_reaches_the_feature_table_while_a_slice_is_under_way(lake, built):
    may_end, slices, landed = Event(), [], []

    def slow_in_a_slice(rows):
        if not slices:  # the first call is the slice's
            slices.append(rows)
            assert may_end.wait(120)
        return fixed(rows)

    class Feeder(Commits):
        def between_steps(self, idle):
            if not landed and claims.claims_on(lake.store.load(clean.name)):
                landed.append(lake.land("events", [row("live", at(3, 40))]))
            if lake.rows(hourly, "n", "window_start")[1, at(3)] == 2:  # one of each key
                may_end.set()

    clean, hourly = deploy(lake, *pipeline(slow_in_a_slice), code="slow")
    lake.context.limits = Limits()
    Backfill(lake.context, [clean], hours(0, 4)).request()
    scheduler = Scheduler(lake.context, [raw, clean, hourly], Feeder())
    scheduler.follow(timedelta(milliseconds=50), linger=timedelta(0))
    scheduler.failures.raise_any()
    assert lake.rows(hourly, "key", "n") == {("K", 1): 3, ("K", 2): 1}


def test_a_slice_and_a_live_merge_that_overtake_each_other_both_commit(lake, built):
    clean, hourly = built
    Backfill(lake.context, [hourly], hours(0, 4)).request()
    planned, publish = lake.view(hourly), fence.publish
    lake.land("events", [row("live", at(3, 40))])
    lake.run(clean)

    def publish_after_a_slice(*arguments, **keywords):
        monkeypatch.undo()
        lake.rebuild(planned, hourly, hours(0, 1))
        return publish(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(fence, "publish", publish_after_a_slice)
        assert len(lake.step(hourly)) == 1
    assert lake.rebuild(planned, hourly, hours(1, 4)).state.progress.changed == hours(1, 3)
    assert lake.progress(hourly).pending == hours(3, 4)
    assert keys(lake, hourly) == "kkkKk"

    # The second try at that hour is not overtaken again.
    claims.take(lake.store, hourly.name, claims.Claim("second try", hours(3, 4), exclusive=True))
    lake.land("events", [row("waits", at(3, 50))])
    lake.run(clean)
    assert lake.step(hourly) == []


def test_a_second_try_holds_back_rewrites_too_and_expiry_keeps_what_it_stands_on(lake, built):
    clean, _ = built
    Backfill(lake.context, [clean], hours(0, 1)).request()
    planned = lake.view(clean)
    claim = claims.Claim("second try", hours(0, 1), exclusive=True, base=planned.state(clean).head_id)
    lake.context.limits = Limits(snapshots=2, small_files=4)
    for number in range(4):
        claims.renew(lake.store, clean.name, claim)
        lake.land("events", [row("live", at(5 + number))])
        Scheduler(lake.context, [raw, clean]).catch_up(until=lambda: True)

    lake.sql("UPDATE lake.raw.events SET key = 'x' WHERE id = '0'")
    claims.renew(lake.store, clean.name, claim)
    assert lake.step(clean) == []
    assert not lake.rebuild(planned, clean, hours(0, 1)).state.progress.pending


def test_a_backfill_does_not_wait_for_a_longer_one_upstream(lake, built, monkeypatch):
    clean, hourly = built
    lake.context.max_drift = timedelta(0)
    monkeypatch.setattr(claims, "LIFETIME", timedelta(hours=1))
    Backfill(lake.context, [clean], hours(0, 4)).request()
    claims.take(lake.store, clean.name, claims.Claim("another run", hours(0, 1)))
    lake.backfill(hourly, hours(3, 4))
    assert keys(lake, hourly) == "kkkK"


def test_a_lookup_that_is_backfilled_with_its_reader_is_finished_first(lake, built):
    def with_reader(clean):
        return lh.by_row("clean.reader", raw, lookups={"clean": clean})(
            lambda rows, clean: rows.select("id", "t").join(clean.select("id", "key"), "id")
        )

    clean, _ = built
    lake.run(reader := with_reader(clean))
    lake.context.limits = Limits()
    backfill = Backfill(lake.context, [clean, reader], hours(0, 4))
    backfill.run()
    backfill.require_done([clean, reader])
    assert keys(lake, reader) == "KKKK"


def test_a_backfill_of_everything_starts_over_if_its_input_was_created_again_meanwhile(lake, built):
    clean, hourly = built
    Backfill(lake.context, [clean], ALL_TIME).request()
    lake.sql("DROP TABLE lake.raw.events")
    lake.context.limits = Limits()
    lake.run(raw)
    lake.backfill(clean)
    assert keys(lake, hourly) == "KKKK"


def test_a_slice_that_fails_stays_pending_and_stops_no_live_data(lake, built):
    clean, hourly = deploy(lake, *pipeline(expect={"sane": lh.fail("id != '1'")}), code="strict")
    lake.context.max_drift = timedelta(0)
    with pytest.raises(lh.LakehouseError, match=r"clean.events: 1 of the batch's rows broke the expectation sane"):
        lake.backfill(clean, hours(1, 4))
    lake.land("events", [row("live", at(4))])
    with pytest.raises(lh.LakehouseError, match="sane"):
        lake.run(hourly)
    assert lake.rows(hourly, "n") == {1: 5}
    assert lake.progress(hourly).pending == hours(1, 2)


def test_a_forecast_gives_slices_bytes_and_downstream_ranges_and_changes_nothing(lake, built):
    clean, hourly = built
    paired = lh.interval_join("features.paired", raw, clean, key="key", after="90m")
    lake.run(paired)
    heads = [lake.iceberg(table).metadata_location for table in (clean, hourly, paired)]
    context = replace(lake.context, start_spark=None, max_drift=timedelta(hours=1))

    plan = forecast(context, clean, hours(2, 100))
    sizes = {
        task.file.partition[0] % 24: task.file.file_size_in_bytes for task in lake.iceberg(raw).scan().plan_files()
    }
    assert [(s.ranges, s.size) for s in plan.slices[clean]] == [(hours(2, 3), sizes[2]), (hours(3, 4), sizes[3])]
    assert Ranges.union(s.ranges for s in plan.slices[paired]) == hours(0, 4)
    assert Ranges.union(s.ranges for s in plan.slices[hourly]) == hours(2, 4)
    assert [lake.iceberg(table).metadata_location for table in (clean, hourly, paired)] == heads


def test_a_table_far_behind_writes_each_row_once_and_then_goes_on_incrementally(lake, built):
    clean, hourly = built
    one_file = max(task.file.file_size_in_bytes for task in lake.iceberg(raw).scan().plan_files())
    lake.context.limits = Limits(advance_bytes=5 * one_file // 2, slice_bytes=0)
    for minute in (10, 20):
        lake.land("events", [row("backlog", at(number, minute)) for number in (5, 6)])
        lake.run(raw)
    commits = lake.run(hourly)
    assert commits.rebuilt(clean) == [hour(5), hour(6)]
    assert sum(commit.written for commit in commits.all if commit.table is hourly) == 2

    lake.land("events", [row("live", at(6, 30))])
    assert lake.run(hourly).rebuilt(hourly) == []
    assert lake.rows(hourly, "n") == {1: 4, 2: 1, 3: 1}


def test_since_can_be_moved_either_way_and_now_means_when_the_table_is_made(lake, built):
    lake.context.limits = Limits()
    later, _ = pipeline(since=at(2))
    with pytest.raises(lh.LakehouseError, match="its since changed"):
        lake.run(later)
    lake.backfill(later)
    assert set(lake.rows(later, "id")) == {"2", "3"}

    earlier, hourly = pipeline(since=at(1), version=2)
    lake.run(hourly)
    assert set(lake.rows(earlier, "id")) == {"1", "2", "3"}
    assert lake.rows(hourly, "n") == {1: 3}

    fresh = lh.by_row("clean.fresh", raw, since="now")(lambda rows: rows)
    lake.context.clock = lambda: at(3, 45)
    lake.run(fresh)
    lake.land("events", [row("new", at(3, 50))])
    lake.context.clock = lambda: at(9)
    lake.run(fresh)
    assert set(lake.rows(fresh, "id")) == {"new"}


def test_catching_up_ends_even_though_files_keep_landing(lake, built):
    class Feeder(Commits):
        def committed(self, commit):
            super().committed(commit)
            assert len(self.all) < 10
            lake.land("events", [row("later", at(5))])

    lake.land("events", [row("landed before", at(4))])
    scheduler = Scheduler(lake.context, lake.context.tables, Feeder())
    scheduler.catch_up()
    scheduler.failures.raise_any()
    assert lake.rows(built[1], "n").total() == 5


def test_a_live_run_gathers_repairs_on_a_timer(lake):
    plays = events("plays")
    joined = lh.interval_join("features.joined", raw, plays, key="key", after="5m", how="left")
    lake.land("events", [row(key, at(0), key) for key in "abc"])
    lake.land("plays", [row("passing", at(2), "z")])
    lake.run(joined)
    lake.context.limits = Limits(repair_every=timedelta(seconds=12))
    late, repaired_at = list("abc"), []

    class Feeder(Commits):
        """Lands the next late play whenever nothing is being done."""

        def between_steps(self, idle):
            if idle and late:
                lake.land("plays", [row("late", at(0, 1), late.pop())])

        def committed(self, commit):
            if commit.state.progress.operation == "rebuild":
                repaired_at.append(time.monotonic())

    Scheduler(lake.context, [raw, plays, joined], Feeder()).follow(timedelta(milliseconds=50), timedelta(seconds=1))
    assert lake.rows(joined, "id_right") == {"late": 3}
    first, second = repaired_at  # one at once, and one for the other two
    assert second - first > 8


@pytest.mark.parametrize("ranges", [ALL_TIME, Ranges([hour(0)])], ids=["all", "an hour"])
def test_a_backfill_begins_although_a_live_run_wins_every_race_for_new_rows(lake, built, monkeypatch, ranges):
    (clean, _), publish, landed, rivals = built, fence.publish, [], []

    def land():
        landed.append(f"live{len(landed)}")
        lake.land("events", [row(landed[-1], at(5, len(landed)))])
        lake.run(raw)

    def publish_second(store, base, edit, *given, **named):
        if base.name == clean.name and edit.added and not edit.overwrites and len(rivals) < 3:
            with monkeypatch.context() as patch:
                patch.setattr(fence, "publish", publish)
                rivals.append(lake.step(clean))
                land()
        return publish(store, base, edit, *given, **named)

    land()
    with monkeypatch.context() as patch:
        patch.setattr(fence, "publish", publish_second)
        (backfill := Backfill(lake.context, [clean], ranges)).request()
    assert len(rivals) == 1
    assert backfill.cause in lake.progress(clean).causes
    lake.run(clean)
    assert keys(lake, clean) == ("KKKKKK" if ranges == ALL_TIME else "KkkkKK")
