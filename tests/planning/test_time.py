import operator
import random
from datetime import UTC, date, datetime, timedelta

import portion
import pytest

from lakehouse.errors import DeclarationError
from lakehouse.planning.ranges import ALL_TIME, Grain, Ranges
from lakehouse.planning.reach import Reach, Tumbling
from lakehouse.planning.times import parse_duration, parse_instant, show_duration
from tests.support.lake import at


def hours(*pairs):
    return Ranges((at(start), at(end)) for start, end in pairs)


@pytest.mark.parametrize(("text", "seconds"), [("500ms", 0.5), ("0s", 0), ("5m", 300), ("1.5h", 5400), ("7d", 604800)])
def test_durations(text, seconds):
    assert parse_duration(text, "x").total_seconds() == seconds


@pytest.mark.parametrize("value", ["5M", "5", "-1s", "1h30m", "", 5, None, timedelta(-1), "999999999d"])
def test_a_duration_that_could_be_misread_is_refused(value):
    with pytest.raises(DeclarationError, match=r"^after is"):
        parse_duration(value, "after")


@pytest.mark.parametrize("value", ["2026-03-01", "2026-03-01 01:00+01:00", date(2026, 3, 1), "2026-03-01T00:00Z"])
def test_a_time_without_an_offset_is_utc(value):
    assert parse_instant(value, "x") == datetime(2026, 3, 1, tzinfo=UTC)


def test_durations_are_shown_in_their_two_largest_units():
    assert [show_duration(timedelta(seconds=s)) for s in (0, 59, 3601, 3720, 90_061)] == [
        "0s",
        "59s",
        "1h",
        "1h 2m",
        "1d 1h",
    ]


def test_ranges_that_touch_are_one_and_the_nearest_merge_first():
    assert list(hours((0, 1), (1, 2))) == [(at(0), at(2))]
    assert hours((0, 1), (5, 6), (7, 8), (20, 21)).at_most(2) == hours((0, 8), (20, 21))


def test_a_range_that_ends_on_a_boundary_does_not_touch_the_next_partition():
    assert Grain.HOUR.cover(hours((0.5, 2))) == hours((0, 2))
    assert Grain.DAY.cover(hours((-0.5, 24.5))) == hours((-24, 48))
    assert Grain.DAY.cover(ALL_TIME) == ALL_TIME


def test_reach_agrees_with_its_definition_minute_by_minute():
    rng, minutes = random.Random(1), range(-120, 240)
    for _ in range(50):
        before, after, first = rng.randrange(30), rng.randrange(1, 30), rng.randrange(60)
        given = range(first, first + rng.randrange(1, 60))
        ranges = Ranges([(at(0, given[0]), at(0, given[-1], microseconds=1))])
        size = rng.choice([5, 10, 15, 30])
        reads = {
            Reach(timedelta(minutes=before), timedelta(minutes=after)): {
                t: range(t - before, t + after + 1) for t in minutes
            },
            Tumbling(after=timedelta(minutes=size)): {t: range(t, t + size) for t in minutes if t % size == 0},
        }
        for reach, inputs_of in reads.items():
            affected, needed = reach.affected(ranges), reach.needed(ranges)
            assert [t for t in inputs_of if at(0, t) in affected] == [
                t for t, read in inputs_of.items() if {*read} & {*given}
            ]
            assert {t for t in minutes if at(0, t) in needed} == {t for out in given for t in inputs_of.get(out, ())}


def test_ranges_agree_with_the_interval_library_portion():
    rng = random.Random(1)

    def both():
        pairs = [(at(start := rng.randrange(20)), at(start + rng.randint(-1, 5))) for _ in range(rng.randrange(5))]
        return Ranges(pairs), portion.Interval(*(portion.closedopen(*pair) for pair in pairs))

    for _ in range(500):
        (a, theirs_a), (b, theirs_b) = both(), both()
        for operation in (operator.or_, operator.and_, operator.sub):
            assert list(operation(a, b)) == [(part.lower, part.upper) for part in operation(theirs_a, theirs_b)]
        assert any(map(a.overlaps, b)) == theirs_a.overlaps(theirs_b)
        assert [at(n) in a for n in range(25)] == [at(n) in theirs_a for n in range(25)]
