from dataclasses import replace
from datetime import timedelta

from lakehouse.operations.pace import Pace
from lakehouse.planning.alignment import PendingWork, global_watermarks, out_of_orderness, plan_slices
from lakehouse.planning.backfill import for_newer_code
from lakehouse.planning.inputs import FileStats, InputView, Limits, TableView
from lakehouse.planning.progress import Position, Progress, Request
from lakehouse.planning.ranges import NOTHING, Grain, TimeRange
from lakehouse.planning.reach import Reach
from lakehouse.planning.rebuild import slices
from tests.support.lake import at, events, hour, hours

# The example in the talk "Streaming from Apache Iceberg", in minutes after nine.
MINUTES = [(0, 3), (4, 10), (5, 9), (13, 19), (16, 21), (17, 25), (21, 26), (23, 25), (25, 32)]
FILES = {f"F{number}": TimeRange(at(9, first), at(9, last)) for number, (first, last) in enumerate(MINUTES, 1)}
TEN_MINUTES, AN_HOUR = timedelta(minutes=10), timedelta(hours=1)
ONE_PARTITION = Limits(slice_bytes=0)


def work(files, causes, claimed=(), input_pending=NOTHING):
    """A table whose one input has `files`, of 100 bytes each."""
    progress = Progress(1, "")
    for cause, ranges in causes.items():
        progress = progress.mark(ranges, Grain.HOUR, cause)

    def listed(ranges):
        return [FileStats(range_, 1, 100) for range_ in files if ranges.overlaps(range_)]

    input_ = InputView("input", Reach(), Position("", 1, pending=input_pending), listed)
    return PendingWork(TableView(progress, Grain.HOUR, lambda _: [], [input_], lambda *_: NOTHING), causes, claimed)


def hourly(causes, **settings):
    return work([hour(number) for number in range(48)], causes, **settings)


def started(pending_work, drift=AN_HOUR, room=10):
    return [(s.table, s.ranges.start.hour) for s in plan_slices(pending_work, ONE_PARTITION, drift, room)]


def test_the_nine_files_of_the_talk_start_as_on_its_slides():
    def pending_work(done=(), running=()):
        nine = hours(9, 10)
        return {n: work([f], {"replay": nine}, [nine] * (n in running)) for n, f in FILES.items() if n not in done}

    assert global_watermarks(pending_work()) == {"replay": at(9, 0)}
    assert [name for name, _ in started(pending_work(), TEN_MINUTES)] == ["F1", "F2", "F3"]
    assert started(pending_work(done=["F3"], running=["F1", "F2"]), TEN_MINUTES) == []

    later = pending_work(done=["F1", "F3"], running=["F2"])
    assert global_watermarks(later) == {"replay": at(9, 4)}
    assert [name for name, _ in started(later, TEN_MINUTES)] == ["F4"]

    assert out_of_orderness(FILES.values(), TEN_MINUTES) == timedelta(minutes=18)


def test_a_table_that_is_ahead_waits_for_a_slice_that_another_run_holds():
    heavy = hourly({"replay": hours(2, 24)}, claimed=[hours(2, 3), hours(3, 4)])
    pending_work = {"heavy": replace(heavy, wanted={}), "light": hourly({"replay": hours(3, 24)})}
    assert started(pending_work) == [("light", 3)]
    assert started(pending_work, drift=None, room=3) == [("light", 3), ("light", 4), ("light", 5)]


def test_tables_that_wait_or_have_failed_hold_nothing_back():
    pending_work = {
        "waiting": hourly({"replay": hours(0, 24)}, input_pending=hours(0, 24)),
        "failed": replace(hourly({"replay": hours(0, 24)}), wanted={}),
        "ahead": hourly({"replay": hours(20, 24)}),
    }
    assert started(pending_work) == [("ahead", 20), ("ahead", 21)]


def test_each_backfill_aligns_by_itself_and_the_smaller_goes_first():
    pending_work = {"table": hourly({"long": hours(0, 10), "short": hours(20, 23)})}
    assert [start for _, start in started(pending_work)] == [20, 21, 0, 1]


def test_slices_are_sized_by_bytes_and_empty_partitions_cost_nothing():
    view = work([hour(0), hour(1), hour(1), hour(1), hour(2), hour(30), hour(31)], {}).view
    planned = list(slices(view, hours(0, 40), Limits(slice_bytes=200)))
    assert planned == [hours(0, 1), hours(1, 2), hours(2, 31), hours(31, 40)]


def test_a_wide_file_is_not_read_again_for_each_of_its_partitions():
    view = work([TimeRange(at(0), at(24))], {}).view
    assert list(slices(view, hours(0, 24), Limits(slice_bytes=10))) == [hours(0, 24)]
    assert list(slices(view, hours(0, 24), Limits(slice_partitions=20))) == [hours(0, 20), hours(20, 24)]


def test_only_a_run_with_other_and_older_code_must_leave_a_backfill_alone():
    progress = (
        Progress(1, "").mark(hours(0, 2), Grain.HOUR, "b").remember("b", Request(at(5), "fixed", ""), hours(0, 2))
    )
    runs = [("faulty", at(4)), ("fixed", at(4)), ("fixed again", at(6))]
    assert [for_newer_code(progress, *run) for run in runs] == [hours(0, 2), NOTHING, NOTHING]


def test_time_left_follows_the_pace_so_far():
    seconds, table = [0], events("events")
    pace = Pace(lambda: seconds[0])
    pace.note(table, Progress(1, "", pending=hours(0, 24)))
    assert str(pace) == "24 partitions to go"
    seconds[0] = 30
    pace.note(table, Progress(1, "", pending=hours(6, 24)))
    assert str(pace) == "18 partitions to go, about 1m 30s left"


def test_a_backfill_counts_neither_other_tables_nor_other_causes_nor_the_time_before_its_first_slice():
    seconds, table, other = [0], events("events"), events("other")
    pace = Pace(lambda: seconds[0])
    pace.note(other, Progress(1, "", pending=hours(0, 12)))
    causes = {"first build": hours(10, 20), "backfill a": hours(0, 2)}
    pace.note(table, Progress(1, "", pending=hours(0, 2) | hours(10, 20), causes=causes))
    seconds[0] = 300
    causes = causes | {"backfill a": hours(1, 2)}
    left = hours(1, 2) | hours(10, 20)
    pace.note(table, Progress(1, "", pending=left, causes=causes, operation="rebuild", changed=hours(0, 1)), seconds=18)
    assert str(pace) == "1 partition to go, about 18s left"
