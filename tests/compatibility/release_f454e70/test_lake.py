"""The expected rows are worked out from the input in `write_lake.py` and here."""

import json
from collections import Counter
from decimal import Decimal

import pytest

from lakehouse.operations.plan import plan
from lakehouse.operations.status import statuses
from lakehouse.planning.inputs import Limits
from lakehouse.runtime.control import resume
from lakehouse.runtime.pipeline import with_upstream
from tests.compatibility.archives import at_home, unpack
from tests.compatibility.release_f454e70 import HOME, LAKE
from tests.compatibility.release_f454e70 import stored_project as stored
from tests.compatibility.release_f454e70.orders import deletion, order
from tests.support.debezium import UNAVAILABLE
from tests.support.lake import Lake, at, hours, row
from tests.support.look_ups import look_up_eagerly

pytestmark = pytest.mark.xdist_group("release_f454e70")

# That release settled ties in these otherwise.
REBUILT_ONCE = ["features.last_play", "features.longest", "shop.orders", "shop.versions", "shop.firsts"]


@pytest.fixture
def unpacked(monkeypatch):
    with at_home(HOME, monkeypatch):
        unpack(LAKE, HOME)
        yield


def opened(spark):
    lake = Lake(HOME, spark)
    lake.context.tables = with_upstream([*stored.TIMED, *stored.KEYED])
    lake.context.limits = Limits(tiny_bytes=0, summary_rows=0)
    return lake


def wrong_among(lake, tables):
    return [table.name for table in with_upstream(tables) if lake.verify(table).outcome not in ("right", "external")]


def planned_among(lake, tables):
    names = {table.name for table in with_upstream(tables)}
    return [item.table for item in plan(lake.context) if item.table in names]


def test_the_lake_has_every_sort_of_side_table_and_its_project_is_unchanged(unpacked):
    lake = opened(spark=None)
    sides = {
        "raw.shown": ["files", "quarantine"],
        "clean.shown": ["quarantine"],
        "features.joined": ["left_keys", "left_rows", "right_keys", "right_rows"],
        "features.last_play": ["checkpoints"],
        "features.habits": ["tiles_by_hour"],
        "features.daily": ["tiles_by_hour"],
        "shop.orders": ["memory"],
        "shop.versions": ["memory"],
        "shop.means": ["memory"],
    }
    names = [f"{table}__{side}" for table in sides for side in sides[table]]
    assert [name for name in names if not lake.iceberg(name).scan().count()] == []

    planned = {item.table: item.change for item in plan(lake.context) if item.change != "downstream"}
    assert planned == dict.fromkeys(REBUILT_ONCE, "upgraded")
    found = statuses(lake.context)
    older = {status.table: status.older_code for status in found if status.older_code}
    assert older == {"clean.doubled": hours(0, 3) | hours(4, 5)}
    assert [status.table for status in found if status.error] == []
    assert [status.table for status in found if status.failing_since] == ["sinks.shares"]


def test_the_tables_with_partitions_go_on_from_their_side_tables(unpacked, spark, monkeypatch):
    lake = opened(spark)
    found = look_up_eagerly(lake, monkeypatch)
    lake.land("shown", [row("s6", at(6, 10)), row("s7", at(7, 10), "j"), row("s8", at(8, 10))], "5.jsonl")
    lake.land("played", [row("p7", at(6, 20), "j", seconds=-70), row("p9", at(9), seconds=10)], "4.jsonl")
    commits = lake.run(*stored.TIMED)

    assert found
    assert [name for _, name in lake.store.catalog.list_tables("features") if name.startswith("joined")] == ["joined"]
    assert [commits.rebuilt(table) for table in (stored.clean, stored.doubled, stored.joined)] == [[], [], []]
    shown = ["s0", "s1", "s2", "s4", "s5", "s6", "unread", "s7", "s8"]
    assert lake.rows(stored.shown, "id") == Counter([*shown, "s4", "s6", "keyless"])
    assert lake.quarantine(stored.shown, "record") == {"broken": 1}
    assert lake.rows(stored.clean, "id") == Counter(shown)
    assert lake.rows(stored.clean, "name") == {"KAY": 5, "JAY": 4}
    assert lake.quarantine(stored.clean, "reason") == {"keyed": 1}
    assert lake.rows(stored.doubled, "twice") == Counter([20, 40, 60, 60, 80, 100, 120, 140, 20])
    pairs = "s0 p0, s1 p1, s2 p2, s2 p3, s4 p4, s5 p5, s5 p7, s6 p6, s8 p9"
    assert lake.rows(stored.joined, "id", "id_right") == Counter(tuple(pair.split()) for pair in pairs.split(","))
    last_plays = [None, None, "p0", "p3", "p1", "p4", "p7", "p7", "p6"]
    assert lake.rows(stored.last_play, "id", "id_right") == Counter(zip(shown, last_plays, strict=True))
    seconds = [None, None, 10, 70, 20, 110, 140, 140, 160]
    assert lake.rows(stored.habits, "id", "seconds") == Counter(zip(shown, seconds, strict=True))
    assert lake.rows(stored.sketched, "key", "lengths", "median") == Counter([("k", 4, 30.0), ("j", 3, 50.0)])
    assert lake.rows(stored.daily, "key", "lengths") == Counter([("k", 4), ("j", 3)])
    longest = lake.rows(stored.longest, "id")  # The hour of p9 is still open.
    assert longest in (Counter(["p0", "p1", tied, "p4", "p5", "p6", "p7"]) for tied in ("p2", "p3"))
    assert lake.rows(stored.both, "id") == Counter([*shown, *(f"P{number}" for number in "012345679")])
    assert wrong_among(lake, stored.TIMED) == []
    assert planned_among(lake, stored.TIMED) == []


def test_the_keyed_tables_and_the_sink_go_on_from_their_side_tables(unpacked, spark):
    lake = opened(spark)
    resume(lake.context, [stored.grand])
    # Order 6 was deleted after this update, and order 5 has had no details since the snapshot.
    stale, hidden = order("u", 11, 6, "k", 3, 999), order("u", 31, 5, "j", 3, 80, UNAVAILABLE)
    lake.land("orders", [stale, order("u", 30, 2, "k", 0, 40), hidden, deletion(32, 4), deletion(33, 1)], "4.jsonl")
    lake.land("orders", [order("c", 34, 8, "j", 9, 180)], "5.jsonl")
    lake.run(*stored.KEYED)

    totals = {2: 40, 3: 50, 5: 80, 7: 50, 8: 180}
    assert lake.rows(stored.orders, "id", "total") == Counter(totals.items())
    assert lake.quarantine(stored.changes, "record") == {"broken": 1}
    closed = [(1, 10, 1, 33), (2, 20, 1, 30), (4, 30, 1, 32), (5, 40, 1, 14), (5, 90, 14, 31)]
    closed += [(6, 100, 1, 11), (6, 999, 11, 12)]
    current = [(2, 40, 30), (3, 50, 10), (5, 80, 31), (7, 50, 20), (8, 180, 34)]
    assert lake.rows(stored.versions, "id", "total", "valid_from", "valid_to") == Counter(
        [(id, total, at(0, start), at(0, end)) for id, total, start, end in closed]
        + [(id, total, at(0, start), None) for id, total, start in current]
    )
    assert lake.rows(stored.means, "customer", "mean") == Counter([("k", 45), ("j", Decimal("103.333333"))])
    assert lake.rows(stored.firsts, "id", "name") == Counter([(2, "Kay"), (3, "Jay")])
    assert lake.rows(stored.channels, "date", "rows") == Counter((f"day {day}", 1) for day in (0, 2, 3, 4, 9))
    percents = {2: 10, 3: 12, 5: 20, 7: 12, 8: 45}
    assert lake.rows(stored.shares, "id", "percent") == Counter(percents.items())

    deliveries = [json.loads(line) for line in stored.DELIVERIES.read_text().splitlines()]
    assert deliveries[2] == deliveries[3]  # The batch that had failed is repeated as it was.
    target = Counter()
    for _, rows in sorted({delivery["batch"]: delivery["rows"] for delivery in deliveries}.items()):
        for change, id, percent in rows:
            target[id, percent] += 1 if change == "insert" else -1
    assert target == Counter(percents.items())
    assert wrong_among(lake, stored.KEYED) == []
    assert planned_among(lake, stored.KEYED) == []


def test_the_stored_ties_and_mixed_moments_are_mended_without_any_new_row(unpacked, spark):
    lake = opened(spark)
    assert sum(lake.rows(stored.shares, "percent").elements()) == 125
    resume(lake.context, [stored.grand])
    lake.run(stored.firsts, stored.longest, stored.shares)
    assert lake.rows(stored.shares, "id", "percent") == Counter({1: 4, 2: 8, 3: 20, 4: 12, 5: 36, 7: 20}.items())
    assert lake.rows(stored.firsts, "customer") == Counter("kj")
    assert [lake.verify(table).outcome for table in (stored.firsts, stored.longest)] == ["right", "right"]
