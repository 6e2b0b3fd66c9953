"""A year of real flights. The expected rows follow from the `dep_delay` column, without a join."""

import sqlite3
from collections import Counter
from datetime import datetime, timedelta

import pytest

from examples.flights import definitions as example
from examples.flights.land import flights, land, weather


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


@pytest.fixture(scope="module")
def reports(scheduled):
    """Each flight with the time and temperature of the latest report at its airport, however old."""
    oracle = sqlite3.connect(":memory:")
    oracle.execute("CREATE TABLE weather (origin, time, temp, PRIMARY KEY (origin, time))")
    rows = [(w["origin"], datetime.fromisoformat(w["time_hour"]).isoformat(), w["temp"]) for w in weather()]
    oracle.executemany("INSERT INTO weather VALUES (?, ?, cast(nullif(?, 'NA') AS real))", rows)
    query = "SELECT time, temp FROM weather WHERE origin = ? AND time <= ? ORDER BY time DESC LIMIT 1"
    latest = ((key, time, oracle.execute(query, (key[2], time.isoformat())).fetchone()) for key, time, _ in scheduled)
    return Counter((*key, time, datetime.fromisoformat(reported), temp) for key, time, (reported, temp) in latest)


@pytest.mark.long
@pytest.mark.parametrize(
    "feeds",
    [
        pytest.param([range(1, 11), [11], [12]], id="history, then by month"),
        pytest.param([range(1, 13)], id="at once"),
        pytest.param([[month] for month in range(1, 13)], id="by month"),
    ],
)
def test_the_year_gives_the_right_rows(lake, spark, scheduled, reports, feeds):
    spark.conf.set("spark.sql.codegen.wholeStage", "true")  # for this many rows it pays
    spark.conf.set("spark.sql.codegen.factoryMode", "FALLBACK")
    for months in feeds:
        land(months)
        lake.run(example.daily, example.with_weather)
    lake.run(example.daily, example.with_weather, complete=True)
    assert (
        lake.rows(example.with_weather, "carrier", "flight", "origin", "scheduled_at", "time_hour", "temp") == reports
    )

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
