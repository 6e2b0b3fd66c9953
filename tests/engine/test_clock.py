"""Queries and conditions that read the clock. The expected rows come from plain Python."""

from collections import Counter
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import lakehouse as lh
from lakehouse.operations.explain import explain
from lakehouse.operations.preview import Preview
from lakehouse.planning.inputs import Limits
from lakehouse.planning.ranges import ALL_TIME
from tests.support.demo import eventually
from tests.support.lake import at, events, following, row

DAY, BERLIN = timedelta(days=1), ZoneInfo("Europe/Berlin")


def run_at(lake, now, *tables):
    lake.context.clock = lambda: now
    return [commit.table for commit in lake.run(*tables).all]


@contextmanager
def only_readable(lake, table, days):
    """Hides the table's data files but for those of some days. Gives the share of its rows that can still be read."""
    paths = [
        path for path in (lake.home / "warehouse").rglob("*.parquet") if f"/{table.name.split('.')[1]}/" in str(path)
    ]
    hidden = [path for path in paths if not any(f"={day}/" in str(path) for day in days)]
    for path in hidden:
        path.rename(path.with_suffix(".hidden"))
    yield 1 - len(hidden) / len(paths)
    for path in hidden:
        path.with_suffix(".hidden").rename(path)


def test_a_tick_of_a_90_day_filter_reads_only_the_rows_that_cross_it(lake, caplog):
    lake.context.limits, start = Limits(tiny_bytes=1), datetime(2025, 12, 15, tzinfo=UTC)
    sales = events("sales", "id int, key string, t timestamp", partition="day")
    # The last 90 days of Berlin, where daylight saving time begins on March 29.
    midnight = "to_utc_timestamp(date(from_utc_timestamp(now(), 'Europe/Berlin')) - 90, 'Europe/Berlin')"
    sql = f"SELECT key, count(*) AS n, sum(id) AS total FROM sales WHERE t >= {midnight} GROUP BY key"
    recent = lh.query("shop.recent", sql, inputs={"sales": sales})
    rows = [row(n, start + timedelta(minutes=20 * n), f"k{n % 7}") for n in range(72 * 102)]
    lake.land("sales", rows)

    def expected(now):
        first = now.astimezone(BERLIN).date() - 90 * DAY
        kept = [each for each in rows if each["t"].astimezone(BERLIN).date() >= first]
        groups = ([each["id"] for each in kept if each["key"] == f"k{n}"] for n in range(7))
        return Counter((f"k{n}", len(ids), sum(ids)) for n, ids in enumerate(groups))

    run_at(lake, now := datetime(2026, 3, 27, 12, tzinfo=UTC), recent)
    assert "reads only the rows that cross" in explain(lake.view(recent), recent).clock
    assert run_at(lake, now + timedelta(seconds=59), recent) == []
    with only_readable(lake, sales, [date(2025, 12, 26), date(2025, 12, 27)]) as share:
        assert run_at(lake, now := now + DAY, recent) == [recent]
    assert 0 < share < 0.03
    assert lake.rows(recent, "key", "n", "total") == expected(now)
    for now in (datetime(2026, 3, 29, 22, 30, tzinfo=UTC), datetime(2026, 4, 5, 22, 30, tzinfo=UTC)):
        assert run_at(lake, now, recent) == [recent]
        assert lake.rows(recent, "key", "n", "total") == expected(now)
    lake.context.clock = lambda: now + 9 * DAY
    assert lake.verify(recent).outcome == "right"
    assert [(found.added, found.removed) for found in Preview(lake.context, recent, ALL_TIME).run(print)] == [(0, 0)]
    assert "following its changes failed" not in caplog.text


def test_days_since_the_last_order_move_at_midnight_from_stored_totals(lake):
    lake.context.limits = Limits(tiny_bytes=0)
    orders = events("orders", partition="day")
    sql = "SELECT key, datediff(current_date, max(t)) AS days FROM orders GROUP BY key"
    idle = lh.query("shop.idle", sql, inputs={"orders": orders})
    lake.land("orders", [row("1", at(1), "a"), row("2", at(30), "b")])
    run_at(lake, at(50), idle)
    assert run_at(lake, at(71, 59), idle) == []
    lake.land("orders", [row("3", at(60), "b")])
    run_at(lake, at(71, 59), idle)
    assert lake.rows(idle, "key", "days") == {("a", 2): 1, ("b", 0): 1}
    with only_readable(lake, orders, []):
        assert run_at(lake, at(72), idle) == [idle]
    assert lake.rows(idle, "key", "days") == {("a", 3): 1, ("b", 1): 1}
    assert "at midnight UTC" in explain(lake.view(idle), idle).clock


def test_a_given_time_may_lie_in_the_past_and_the_next_run_returns_to_the_present(lake):
    spine = lh.query("cal.days", "SELECT explode(sequence(DATE '2026-03-01', current_date)) AS day")
    constant = lh.query("cal.one", "SELECT 1 AS one")
    both = lh.query("cal.both", "SELECT count(*) + max(one) AS n FROM s, c", inputs={"s": spine, "c": constant})
    for given, days in ((at(24 * 5), 6), (at(24), 2), (None, 4)):
        lake.context.given_time = given
        moved = run_at(lake, at(24 * 3), both)
        assert lake.rows(both, "n") == {days + 1: 1}
        assert (constant in moved) == (days == 6)
    assert run_at(lake, at(24 * 3 + 1), both) == []
    assert [lake.verify(table).outcome for table in (spine, constant)] == ["right", "right"]
    assert lh.testing.evaluate(both, {}, now="2026-03-09").collect()[0].n == 10


def test_a_stamp_tells_when_its_row_last_changed(lake, is_tiny):
    log = events("orders", "id string, key string, n int, t timestamp")
    orders = lh.latest("now.orders", log, key="id")
    stamped = "WITH final AS (SELECT id, n, current_timestamp() AS seen FROM orders) SELECT * FROM final"
    rows = lh.query("q.rows", stamped, inputs={"orders": orders})
    sums = lh.query(
        "q.sums", "SELECT id, sum(n) AS n, now() AS seen FROM orders GROUP BY id", inputs={"orders": orders}
    )
    lake.land("orders", [row("1", at(1), n=1), row("2", at(1), n=1)])
    run_at(lake, at(2), rows, sums)
    assert run_at(lake, at(99), rows, sums) == []
    lake.land("orders", [row("1", at(3), "other", n=1), row("2", at(3), n=2)])
    run_at(lake, at(100), rows, sums)
    lake.backfill(rows)
    for table in (rows, sums):
        assert lake.rows(table, "id", "n", "seen") == {("1", 1, at(2)): 1, ("2", 2, at(100)): 1}
        assert lake.verify(table).outcome == "right"


def test_every_condition_follows_the_recorded_clock(lake, is_tiny):
    log = events("offers", "id string, key string, ends timestamp, t timestamp")
    is_open = {"is_open": "ends IS NULL OR ends > now()"}
    offers = lh.latest("now.offers", log, key="id")
    tables = [
        lh.by_row("open.timed", log, expect=is_open)(lambda rows: rows),
        lh.by_row("open.keyed", offers, expect=is_open)(lambda rows: rows),
        lh.query("open.timed_query", "SELECT id, ends, t FROM log", inputs={"log": log}, expect=is_open),
        lh.query("open.keyed_query", "SELECT id, ends FROM offers", inputs={"offers": offers}, expect=is_open),
        lh.latest("open.latest", log, key="id", deleted_when="ends <= current_timestamp"),
    ]
    metrics = {"n": lh.count(log, where="ends IS NULL OR hour(now()) < hour(ends)")}
    counted = lh.aggregate("open.counted", window="1d", metrics=metrics, derive={"at_hour": "hour(now())"})
    lake.land("offers", [row("a", at(1), ends=at(5)), row("b", at(2), ends=at(8)), row("c", at(2), ends=None)])
    run_at(lake, at(4), *tables, counted)
    lake.land("offers", [row("d", at(3), ends=at(6, 10)), row("e", at(3), ends=at(7))])
    for now, ids in ((at(6, 30), "bce"), (at(9), "c"), (at(4), "abcde")):
        run_at(lake, now, *tables, counted)
        assert [lake.rows(table, "id") for table in tables] == [Counter(ids)] * len(tables)
        assert [lake.quarantine(table, "reason").total() for table in tables[:4]] == [5 - len(ids)] * 4
        assert lake.rows(counted, "n", "at_hour") == {(len(ids), now.hour): 1}
    lake.context.clock = lambda: at(20)
    assert {lake.verify(table).outcome for table in (*tables, counted)} == {"right"}


def test_a_tick_wakes_its_table_in_a_run_with_nothing_landing(lake):
    second = lh.query("cal.second", "SELECT unix_timestamp() AS s", tick="1s")
    with following(lake, second) as commits:
        eventually(lambda: len(commits.all) >= 4, pause=0.2)
    assert lake.rows(second, "s") == {int(lake.progress(second).clock.timestamp()): 1}


def test_a_feature_may_not_read_the_clock():
    log = events("log")
    with pytest.raises(lh.LakehouseError, match="reads the clock"):
        lh.trailing("f.t", log, key="key", over=["1h"], metrics={"n": lh.count(log, where="t > now()")})


def test_an_expectation_turns_with_the_clock_beside_a_column_of_nulls(lake):
    lake.context.limits = Limits(tiny_bytes=0, fetched_rows=0)
    expect = {"is_due": "CASE WHEN forced OR t < now() - INTERVAL 1 DAY THEN true ELSE false END"}
    sql = "SELECT id, t, CAST(NULL AS boolean) AS forced FROM e"
    table = lh.query("q.due", sql, inputs={"e": events("e")}, expect=expect)
    lake.land("e", [row("a", at(1)), row("b", at(30))])
    run_at(lake, at(36), table)
    assert lake.rows(table, "id") == {"a": 1}
    run_at(lake, at(72), table)
    assert lake.rows(table, "id") == {"a": 1, "b": 1}
