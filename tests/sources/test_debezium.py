from collections import Counter

import pytest

import lakehouse as lh
from lakehouse.runtime.family import family_of
from tests.support.debezium import UNAVAILABLE, change, log
from tests.support.lake import at


def test_positions_follow_the_log_and_what_is_no_change_is_dropped_or_quarantined(lake):
    raw = log("rows", "id int, n int NOT NULL", expect={"positive": "n > 0"}, parse="SELECT id, n FROM rows")
    postgres = [
        change("r", {"id": 1, "n": 1}, 500, ts_ms=0, sequence='[null,"500"]'),
        change("u", {"id": 1, "n": 2}, 500, at(1), sequence='[null,"500"]'),
        # This transaction began before the snapshot, and committed after it.
        change("u", {"id": 1, "n": 3}, 400, at(2), sequence='["520","400"]'),
        change("d", {"id": 1, "n": None}, 2**50, at(3)),
        change("c", {"id": 1, "n": 5}, 2**50, at(3)),
        change("r", {"id": 1, "n": 6}, None, at(4), sequence=f'["{2**51}","{2**51}"]'),
    ]
    places = [("000009", 4000, 0), ("000009", 4000, 10), ("000009", 2**33, 0), ("1000000", 4, 0)]
    mysql = [
        change("u", {"id": 2, "n": n}, None, file=f"bin.{f}", pos=p, row=r) for n, (f, p, r) in enumerate(places, 1)
    ]
    bad = {
        "the change has no position": change("c", {"id": 3, "n": 1}, None),
        "the record is not a Debezium envelope": {"id": 3, "n": 1},
        "the envelope has no row in before": change("d", None, 1),
        "the envelope's op is not": change("m", {"id": 3, "n": 1}, 1),
        "n is null": change("c", {"id": 3}, 1),
        "positive": change("c", {"id": 3, "n": -1}, 1),
    }
    lake.land("rows", [*postgres[::-1], "null", {"schema": None, "payload": None}, *mysql[::-1], *bad.values()])
    lake.run(raw)
    rows = sorted(lake.rows(raw, "id", "_position", "n", "_DELETED", "_changed_at"))
    values, hours = [1, 2, 3, None, 5, 6], [9, 1, 2, 3, 3, 4]
    assert [row[2:] for row in rows if row[0] == 1] == [
        (n, n is None, at(h)) for n, h in zip(values, hours, strict=True)
    ]
    assert lake.sql("SELECT count_if(_deleted) FROM lake.raw.rows")[0][0] == 1
    assert [row[2] for row in rows if row[0] == 2] == [1, 2, 3, 4]
    reasons = lake.quarantine(raw, "reason").elements()
    assert Counter(next(start for start in bad if reason.startswith(start)) for reason in reasons) == Counter(list(bad))


def test_parse_neither_drops_a_change_silently_nor_turns_a_placeholder_into_a_value(lake):
    raw = log("rows", "id int, name string", parse="SELECT id, upper(name) AS name FROM rows WHERE name != 'test'")
    changes = [("c", 1, "big"), ("u", 1, UNAVAILABLE), ("c", 2, "b"), ("d", 2, None), ("u", 3, "test")]
    lake.land("rows", [change(op, {"id": id_, "name": name}, lsn) for lsn, (op, id_, name) in enumerate(changes)])
    lake.run(rows := lh.latest("a.rows", raw, key="id"))
    assert [reason[:25] for reason in lake.quarantine(raw, "reason").elements()] == ["parse dropped this change"] * 2
    mended = log("rows", raw.schema, parse="SELECT id, upper(name) AS name FROM rows")
    list(family_of(mended).retry(lake.context, mended))
    lake.run(rows)
    assert lake.rows(rows, "id", "name") == Counter([(1, "BIG"), (3, "TEST")])


def test_a_truncate_may_stop_the_source_or_go_to_quarantine_until_a_retry(lake):
    def declare(**settings):
        return lh.latest("a.rows", log("rows", "id int", **settings), key="id")

    lake.land("rows", [change("c", {"id": 1}, 10), change("t", None, 20), change("c", {"id": 2}, 30)])
    with pytest.raises(lh.LakehouseError, match=r'was truncated.*declare truncates="quarantine"'):
        lake.run(declare(truncates="stop"))
    assert not lake.rows("raw.rows", "id")
    lake.run(rows := declare(truncates="quarantine"))
    assert lake.rows(rows, "id") == {1: 1, 2: 1}
    list(family_of(raw := declare().upstream[0]).retry(lake.context, raw))
    lake.run(rows)
    assert lake.rows(rows, "id") == {2: 1}


def test_lh_testing_folds_envelopes_without_a_lake(spark):
    rows = lh.latest("a.rows", raw := log("rows", "id int, n int"), key="id")
    given = [change("u", {"id": 1, "n": 2}, 2), change("c", {"id": 1, "n": 1}, 1), change("d", {"id": 2}, 3)]
    assert [(row.id, row.n) for row in lh.testing.evaluate(rows, {raw: given}, spark).collect()] == [(1, 2)]
