from datetime import UTC, datetime
from decimal import Decimal

import lakehouse as lh
from lakehouse.planning.ranges import TimeRange
from tests.support.lake import at, events, row

shown, played = events("shown"), events("played")
first = lh.interval_join("joined.first", shown, played, key="key", after="6h", how="left", match="first")


def test_a_play_exactly_six_hours_later_is_attributed(lake):
    times = {"before": at(0, microseconds=-1), "at once": at(0), "at the end": at(6), "after": at(6, microseconds=1)}
    lake.land("shown", [row(key, at(0), key) for key in times])
    lake.land("played", [row("play", time, key) for key, time in times.items()])
    lake.run(first, complete=True)
    expected = {"before": None, "at once": "play", "at the end": "play", "after": None}
    assert lake.rows(first, "id", "id_right") == dict.fromkeys(expected.items(), 1)


def test_a_match_that_arrives_after_the_unmatched_row_was_written_gives_one_matched_row(lake):
    lake.land("shown", [row("early", at(0), "other"), row("a", at(2))])
    lake.land("played", [row("clock", at(8), "clock")])
    lake.run(first)
    assert lake.rows(first, "id") == {"early": 1}  # a play at 8:00 could still match a

    lake.land("played", [row("clock", at(8, microseconds=1), "clock")])
    assert lake.run(first).rebuilt(first) == []
    assert lake.rows(first, "id", "id_right") == {("early", None): 1, ("a", None): 1}

    lake.land("played", [row("late", at(3))])
    assert lake.run(first).rebuilt(first) == [TimeRange(at(2), at(3))]
    assert lake.rows(first, "id", "id_right") == {("early", None): 1, ("a", "late"): 1}

    lake.land("played", [row("changes nothing", at(4))])
    assert lake.run(first).rebuilt(first) == []
    assert lake.progress(first).late_rows == 2


def test_assuming_complete_with_an_empty_input_releases_the_rows_and_later_ones_are_repaired(lake):
    lake.land("shown", [row("a", at(0))])
    lake.run(first)
    assert (lake.rows(first, "id"), lake.progress(first).watermark) == ({}, None)
    lake.run(first, complete=True)
    assert lake.rows(first, "id", "id_right") == {("a", None): 1}
    assert lake.progress(played).watermark == at(6, microseconds=1)

    lake.land("played", [row("p", at(1))])
    lake.run(first)
    assert lake.rows(first, "id", "id_right") == {("a", "p"): 1}


def test_column_names_are_only_ever_text(lake):
    odd, time = "a.b`; DROP TABLE x --", "when 'it' was"
    left = events("left", f"`{odd.replace('`', '``')}` string, `{time}` timestamp, l map<string,int>", event_time=time)
    right = events("right", f"other string, `{time}` timestamp, l map<string,int>", event_time=time)
    both = lh.interval_join("joined.odd", left, right, key={odd: "other"}, match="last", sort_by=[time])
    counted = lh.aggregate("features.odd", key=odd, window="1h", metrics={"it's.n": lh.count(both, "other")})
    for hour in (0, 1):
        lake.land("left", [{odd: "k", time: at(hour), "l": {"x": 1}}])
        lake.land("right", [{"other": "k", time: at(hour), "l": {"x": 2}}])
        lake.run(counted, complete=hour == 1)

    assert lake.iceberg(both).schema().column_names[:2] == [odd, time]
    assert [f.name for f in lake.iceberg(both).schema().fields][2:] == ["l", "other", f"{time}_right", "l_right"]
    assert sorted(r[1:] for r in lake.sql("SELECT * FROM lake.features.odd")) == [("k", 1), ("k", 1)]
    assert [lake.verify(table).outcome for table in (both, counted)] == ["right", "right"]


def test_a_table_can_be_joined_with_itself(lake):
    pairs = lh.interval_join("joined.pairs", shown, shown, key="key", before="1h")
    for id, minutes in (("a", 0), ("b", 60), ("c", 90)):
        lake.land("shown", [row(id, at(0, minutes))])
        lake.run(pairs)
    assert sorted(map("".join, lake.rows(pairs, "id", "id_right").elements())) == ["aa", "ba", "bb", "cb", "cc"]


def test_day_windows_follow_a_zone_through_both_clock_changes(lake):
    daily = lh.aggregate("features.daily", window="1d", timezone="America/New_York", metrics={"n": lh.count(shown)})
    spring = ["03-08T00:00:00-05:00", "03-08T23:59:59-04:00", "03-09T00:00:00-04:00"]
    autumn = ["11-01T00:00:00-04:00", "11-01T23:59:59-05:00", "11-02T00:00:00-05:00"]
    for times in zip(spring, autumn, strict=True):
        lake.land("shown", [row("x", f"2026-{time}") for time in times])
        lake.run(daily)
    starts = {(3, 8, 5): 2, (3, 9, 4): 1, (11, 1, 4): 2, (11, 2, 5): 1}
    expected = {(datetime(2026, *start, tzinfo=UTC), n): 1 for start, n in starts.items()}
    assert lake.rows(daily, "window_start", "n") == expected
    lake.backfill(daily)
    assert lake.rows(daily, "window_start", "n") == expected


def test_an_aggregate_writes_only_the_partitions_in_which_a_value_changes(lake):
    sales = events("sales", "t timestamp, price decimal(6,2)")
    dearest = lh.aggregate(
        "features.dearest",
        window="1h",
        metrics={"price": lh.max(sales, "price"), "free": lh.count(sales, where="price = 0")},
        derive={"per_free": "price / free", "nested": "1 / (2 % free)"},
    )
    lake.land("sales", [{"t": at(0), "price": 5}, {"t": at(1), "price": 5}])
    lake.run(dearest)
    lake.land("sales", [{"t": at(0), "price": 4}, {"t": at(1), "price": 4}])
    assert [c.written for c in lake.run(dearest).all if c.table is dearest] == [0]

    lake.land("sales", [{"t": at(0), "price": 4}, {"t": at(1), "price": 6.5}])
    assert list(lake.run(dearest).all[-1].state.progress.changed) == [TimeRange(at(1), at(2))]
    assert lake.rows(dearest, "price", "per_free", "nested") == {(5, None, None): 1, (Decimal("6.5"), None, None): 1}


def test_verify_allows_for_the_rounding_of_float_sums_and_no_more(lake):
    sales = events("sales", "t timestamp, price double")
    total = lh.aggregate("features.total", window="1h", metrics={"price": lh.sum(sales, "price")})
    lake.land("sales", [{"t": at(0), "price": price} for price in (0.1, 0.2, 0.3)])
    lake.run(total)
    lake.sql("UPDATE lake.features.total SET price = price + 1e-15")
    assert lake.verify(total).outcome == "right"
    lake.sql("UPDATE lake.features.total SET price = price + 1e-6")
    verdict = lake.verify(total)
    assert (verdict.outcome, verdict.missing, verdict.unexpected) == ("wrong", 1, 1)
