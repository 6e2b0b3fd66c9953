"""A year of real flights. The expected rows follow from the `dep_delay` column, without a join."""

from collections import Counter
from datetime import datetime, timedelta

import pytest

from examples.flights import definitions as example
from examples.flights.land import flights, land


@pytest.fixture(scope="module")
def scheduled():
    """Each flight's key and scheduled time, with its delay."""
    return [
        (
            (f["carrier"], int(f["flight"]), f["origin"]),
            datetime.fromisoformat(f["time_hour"]) + timedelta(minutes=int(f["minute"])),
            None if f["dep_delay"] in ("NA", "") else timedelta(minutes=float(f["dep_delay"])),
        )
        for f in flights()
    ]


@pytest.mark.parametrize("feeds", [[range(1, 13)], [[month] for month in range(1, 13)]], ids=["at once", "by month"])
def test_the_year_gives_the_right_rows(lake, scheduled, feeds):
    for months in feeds:
        land(months)
        lake.run(example.daily)
    lake.run(example.daily, complete=True)

    for table, hours, matched in ((example.within_six_hours, 6, 144_702), (example.within_an_hour, 1, 118_365)):
        stored = lake.rows(table, "carrier", "flight", "origin", "scheduled_at", "departed_at")
        assert stored.total() == 336_776
        assert sum(copies for row, copies in stored.items() if row[-1]) == matched
        assert stored == Counter(
            (
                *key,
                time,
                time + delay if delay is not None and timedelta(0) <= delay <= timedelta(hours=hours) else None,
            )
            for key, time, delay in scheduled
        )
    days = lake.rows(example.daily, "origin", "window_start", "scheduled", "within_six_hours", "within_an_hour")
    assert len(days) == 3 * 365
    assert [sum(day[column] for day in days) for column in (2, 3, 4)] == [336_776, 144_702, 118_365]
