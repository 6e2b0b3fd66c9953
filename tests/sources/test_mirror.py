"""Files that are a whole table, and the history of a table that has no log."""

import os
import random
import shutil
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

import lakehouse as lh
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.runtime.family import family_of
from tests.support.lake import Commits, at, events, row

SCHEMA = "id int, plan string, seats int"
COLUMNS = ("id", "plan", "seats")


def plans(**settings):
    return lh.mirror("raw.plans", lh.Files("plans"), **{"schema": SCHEMA, "key": "id", **settings})


def csv(rows, *more):
    return "".join(f"{line}\n" for line in ["id,plan,seats", *(",".join(map(str, each)) for each in rows), *more])


def some(count):
    return [(number, "basic", number) for number in range(count)]


def day(number):
    return datetime(2026, 3, 1, tzinfo=UTC) + timedelta(days=number)


def versions_in(lake, table):
    return Counter(tuple(each.values()) for each in lake.iceberg(table).scan().to_arrow().to_pylist())


def trust(lake, table):
    family_of(table).fill(lake.context, table, ALL_TIME, Commits())


@pytest.mark.parametrize("key", ["id", None])
def test_an_edited_file_replaces_its_rows_and_a_removed_one_takes_them_along(lake, is_tiny, key):
    table, given = plans(key=key), []
    total = lh.query("shop.total", "SELECT sum(seats) AS seats FROM p", inputs={"p": table})
    doubled = lh.by_row("shop.doubled", table)("SELECT seats * 2 AS seats FROM rows")
    sink = lh.sink("sinks.plans", table)(lambda changes, batch: given.append(Counter(map(tuple, changes.collect()))))
    lake.land("plans", csv(some(6)), "a.csv")
    other = lake.land("plans", [{"id": 9, "seats": 90, "note": "x"}], "more/b.jsonl")
    lake.run(total, sink, doubled)
    assert lake.rows(table, *COLUMNS) == Counter([*some(6), (9, None, 90)])

    lake.land("plans", csv([(7, "pro", 70), *some(5)[::-1]]), "a.csv")
    other.unlink()
    lake.run(total, sink, doubled)
    assert given[-1] == Counter([(7, "pro", 70, "insert"), (5, "basic", 5, "delete"), (9, None, 90, "delete")])
    assert lake.rows(total, "seats") == {80: 1}
    assert lake.rows(doubled, "seats") == Counter([0, 2, 4, 6, 8, 140])
    assert lake.verify(table).outcome == "right"

    lake.land("plans", csv([*some(5), (7, "pro", 70)]).replace(",", ";"), "a.csv")
    assert lake.verify(table).outcome == "stale"
    assert [commit.written for commit in lake.run(table).all] == [0]
    assert lake.due(table) is None


def dumps_and_versions(count, seed):
    draw, rows, dumps = random.Random(seed), dict.fromkeys(range(12), ("basic", 1)), []
    for _ in range(count):
        for number in draw.sample(range(14), draw.choice([0, 2, 3])):
            rows[number] = draw.choice(["basic", "pro"]), draw.randint(1, 2)
            if draw.random() < 0.3:
                del rows[number]
        dumps.append(dict(rows))
    versions = Counter()
    for number in range(14):
        states = [dump.get(number) for dump in dumps]
        starts = [index for index, state in enumerate(states) if not index or state != states[index - 1]]
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            if states[start]:
                versions[number, *states[start], day(start), end and day(end)] += 1
    return [[(number, *state) for number, state in dump.items()] for dump in dumps], versions


@pytest.mark.parametrize("together", [30, 4, pytest.param(1, marks=pytest.mark.long)])
def test_thirty_dumps_give_the_history_of_plain_python_however_they_land(lake, together):
    table = plans(newest=True)
    history = lh.history("shop.versions", table, key="id")
    dumps, expected = dumps_and_versions(30, seed=1)
    assert len(expected) > 30
    for number, dump in enumerate(dumps):
        lake.land("plans", csv(dump), f"plans-{day(number):%Y%m%d}.csv")
        if (number + 1) % together == 0 or number == 29:
            lake.run(history)
    assert lake.rows(table, *COLUMNS) == Counter(dumps[-1])
    assert versions_in(lake, history) == expected
    lake.backfill(history)
    assert versions_in(lake, history) == expected
    assert lake.verify(history).outcome == "right"


def test_a_dump_that_is_corrected_leaves_no_trace_in_the_history(lake, is_tiny):
    table = plans(newest=True)
    history = lh.history("shop.versions", table, key="id", track="plan")
    lake.land("plans", csv(some(3)), "2026-03-01/a.csv")
    lake.land("plans", csv([(0, "typo", 0), (1, "basic", 5)]), "2026-03-02/a.csv")
    lake.run(history)
    assert len(versions_in(lake, history)) == 4
    lake.land("plans", csv([(0, "pro", 0), (1, "basic", 5)]), "2026-03-02/a.csv")
    lake.land("plans", csv([(2, "basic", 2)]), "2026-03-02/b.csv")
    lake.run(history)
    ended, current = (0, "basic", 0, day(0), day(1)), (0, "pro", 0, day(1), None)
    assert versions_in(lake, history) == Counter(
        [ended, current, (1, "basic", 5, day(0), None), (2, "basic", 2, day(0), None)]
    )

    lake.erase(table, "id = 0")
    assert {each[0] for each in versions_in(lake, history)} == {1, 2}
    assert not lake.files_with("typo")


def test_a_history_skips_the_commits_in_which_a_column_had_another_type(lake):
    def history(type_):
        table = plans(schema=f"id int, plan string, seats {type_}")
        return table, lh.history("shop.versions", table, key="id")

    lake.land("plans", csv([(1, "basic", 30)]), "a.csv")
    lake.run(history("int")[1])
    for type_, seats in (("string", "many"), ("int", 31)):
        lake.land("plans", csv([(1, "basic", seats)]), "a.csv")
        trust(lake, history(type_)[0])
    lake.run(history("int")[1])
    assert lake.rows("shop.versions", "seats") == {30: 1, 31: 1}


def test_the_history_of_a_query_is_dated_by_its_commits(lake):
    totals = lh.query("shop.totals", "SELECT key, count(*) AS n FROM e GROUP BY key", inputs={"e": events("log")})
    history, times = lh.history("shop.versions", totals, key="key"), []
    for number in range(3):
        lake.land("log", [row(str(number), at(number))])
        lake.run(totals)
        times.append(datetime.fromtimestamp(lake.iceberg(totals).current_snapshot().timestamp_ms / 1000, UTC))
    lake.run(history)
    assert versions_in(lake, history) == Counter(("k", n + 1, times[n], [*times, None][n + 1]) for n in range(3))
    lake.land("log", [row("other", at(1), "other"), row("third", at(1), "third")])
    with pytest.raises(lh.LakehouseError, match=r'several rows with the key \{"n":1\}'):
        lake.run(lh.history("shop.by_count", totals, key="n"))


def test_a_bad_row_is_quarantined_and_is_no_delete(lake, is_tiny):
    table = plans(newest=True, expect={"has_seats": "seats >= 0"})
    lake.land("plans", csv(some(8)), "1.csv")
    lake.land("plans", csv(some(5), "5,basic,many", "6,basic,-1"), "2.csv")
    lake.run(table)
    assert lake.rows(table, *COLUMNS) == Counter(some(7))
    assert lake.quarantine(table, "origin") == {"2.csv": 2}

    lake.land("plans", csv([(0, "pro", 0), *some(5)[1:]], "99,5,basic,5"), "10.csv")
    lake.run(table, warns=True)
    assert lake.rows(table, *COLUMNS) == Counter([(0, "pro", 0), *some(7)[1:]])
    assert "keeps 2 of its rows" in family_of(table).warnings(lake.view(table), table)["kept"]
    assert lake.verify(table).outcome == "right"
    trust(lake, table)
    assert set(lake.rows(table, "id")) == {0, 1, 2, 3, 4}
    assert lake.quarantine(table, "origin") == {"2.csv": 2, "10.csv": 1}


def test_without_a_key_a_bad_row_is_told_by_its_other_values(lake):
    table = plans(key=None)
    lake.land("plans", csv([*some(4), *some(1)]), "a.csv")
    lake.run(table)
    lake.land("plans", csv(some(2), "2,basic,many"), "a.csv")
    lake.run(table)
    assert lake.rows(table, *COLUMNS) == Counter(some(3))
    lake.land("plans", csv(some(2), "2,basic"), "a.csv")
    with pytest.raises(lh.LakehouseError, match="cannot tell which one"):
        lake.run(table)
    lake.land("plans", csv(some(2)), "a.csv")
    lake.run(table)
    assert (lake.rows(table, *COLUMNS), lake.quarantine(table, "origin")) == (Counter(some(2)), {})


@pytest.mark.parametrize(("parse", "bad"), [("SELECT * FROM rows", "0,basic,many"), (None, "x,basic,many")])
def test_without_a_key_a_bad_row_keeps_no_other_row_beside_its_edit(lake, parse, bad):
    table = plans(key=None, parse=parse)
    lake.land("plans", csv(some(3)), "a.csv")
    lake.run(table)
    lake.land("plans", csv([(1, "basic", 1), (2, "pro", 2)], bad), "a.csv")
    with pytest.raises(lh.LakehouseError, match=r"a\.csv has a bad row .* cannot tell which one"):
        lake.run(table)
    assert lake.rows(table, *COLUMNS) == Counter(some(3))


def test_a_removed_dump_takes_its_bad_rows_along_and_the_one_before_has_its_own_once(lake):
    table = plans(newest=True)
    for name in "abc":
        last = lake.land("plans", csv(some(3), f"3,{name},many"), f"{name}.csv")
    lake.run(table)
    last.unlink()
    lake.run(table)
    assert lake.quarantine(table, "origin") == {"a.csv": 1, "b.csv": 1}


def test_a_doubtful_dump_stops_the_mirror_with_its_rows(lake, is_tiny):
    table = plans(newest=True)
    with pytest.raises(lh.LakehouseError, match="plans does not exist"):
        lake.run(table)
    assert not lake.store.catalog.table_exists("raw.plans")
    lake.land("plans", csv(some(20)), "1.csv")
    lake.run(table)
    doubtful = {
        "has 20, and 2.csv has 0. Mend": "",
        "2.csv has 0. Mend or remove": csv([]),
        "2.csv seems to be cut off": csv(some(20))[:-8],
        "2.csv cannot be read": b"\x1f\x8b\x08broken",
        "0 and 20 bad ones, as in 2.csv, where seats is not": csv([(n, "basic", "x") for n in range(20)]),
        'The key {"id":3} occurs 2 times, in 2.csv': csv([*some(20), (3, "basic", 3)]),
        "has 9. Mend or remove that. If it is right, raise max_loss= or run: lakehouse backfill": csv(some(9)),
    }
    for message, content in doubtful.items():
        lake.land("plans", content, "2.csv")
        with pytest.raises(lh.LakehouseError) as stop:
            lake.run(table)
        assert message in str(stop.value)
        assert lake.rows(table, *COLUMNS) == Counter(some(20))
    trust(lake, table)
    assert lake.rows(table, *COLUMNS) == Counter(some(9))
    shutil.rmtree(lake.home / "landing" / "plans")
    with pytest.raises(lh.LakehouseError, match="keeps its rows"):
        lake.run(table)


def test_a_dump_that_is_still_being_written_is_waited_for(lake):
    table = plans(newest=True)
    lake.land("plans", csv(some(4)), "1/a.csv")
    lake.run(table)
    os.utime(part := lake.land("plans", csv(some(3)), "2/a.csv"))
    assert lake.due(table) is None
    assert "2 is still being written" in family_of(table).unread(lake.view(table), table).waiting[0]
    lake.land("plans", "", "2/_SUCCESS")
    assert lake.due(table)
    part.write_text(csv(some(3))[:-6])
    assert lake.due(table) is None


def test_a_changed_declaration_reads_the_files_again(lake, is_tiny):
    lake.land("plans", csv([*some(3), (3, "basic", 2)]), "a.csv")
    lake.run(plans(schema="id int, plan string"))
    lake.run(table := plans())
    assert lake.rows(table, "seats") == {0: 1, 1: 1, 2: 2}
    with pytest.raises(lh.LakehouseError, match="occurs 2 times"):
        lake.run(plans(key="seats"))
    trust(lake, table := plans(schema="id int, seats string"))
    assert lake.rows(table, "id", "seats") == Counter([(0, "0"), (1, "1"), (2, "2"), (3, "2")])
