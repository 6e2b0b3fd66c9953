from datetime import timedelta

import pytest

from lakehouse.planning.advance import plan_advance
from lakehouse.planning.inputs import Changes, FileStats, InputView, Limits, TableView
from lakehouse.planning.progress import Position, Progress
from lakehouse.planning.ranges import NOTHING, Grain, TimeRange
from lakehouse.planning.reach import Reach
from tests.support.lake import at, hours


def plan(old_minutes, new_minutes, size):
    """An input that has a file of `size` bytes for each minute from nine o'clock."""
    starts = [at(9, 0) + timedelta(minutes=minute) for minute in range(old_minutes + new_minutes)]
    files = [FileStats(TimeRange(start, start + timedelta(minutes=1)), 1, size) for start in starts]

    def listed(ranges):
        return [file for file in files if ranges.overlaps(file.range)]

    input_ = InputView("input", Reach(), Position("", 2), listed, Changes(tuple(files[old_minutes:])))
    progress = Progress(1, "", inputs={"input": Position("", 1)})
    return plan_advance(TableView(progress, Grain.HOUR, lambda _: [], [input_], lambda *_: NOTHING), Limits(100))


@pytest.mark.parametrize(("old", "new", "size"), [(0, 50, 2), (50, 1, 101), (61, 2, 1000)])
def test_little_input_or_a_commit_of_a_fast_stream_is_taken_at_once(old, new, size):
    assert plan(old, new, size).compute


def test_much_input_that_is_most_of_its_partitions_is_left_to_rebuilds():
    assert not plan(10, 100, 2).compute & hours(9, 11)
