"""What the changes in a database's log mean to `latest` and `history`."""

from collections import Counter

import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.operations.doctor import Doctor
from tests.support.debezium import UNAVAILABLE, change, in_binlog, log, snapshot, update
from tests.support.lake import at, events

VERSIONS = "id", "n", "valid_from", "valid_to"


def evaluated(spark, table, changes, *columns):
    (source,) = table.sources
    return Counter(map(tuple, lh.testing.evaluate(table, {source: changes}, spark).select(*columns).collect()))


def test_changes_at_one_position_count_in_the_order_of_the_log_across_batches(lake):
    def land(*changes):
        lake.land("rows", [in_binlog(op, {"id": id_, "n": n}, 400, at(hours)) for op, id_, n, hours in changes])
        lake.run(rows, versions)

    raw = log("rows", "id int, n int")
    rows, versions = lh.latest("a.rows", raw, key="id"), lh.history("a.versions", raw, key="id")
    land(("c", 1, 9, 1), ("u", 1, 5, 2), ("c", 2, 9, 1), ("d", 2, None, 2), ("c", 3, 9, 1), ("c", 4, 9, 1))
    assert lake.rows(rows, "id", "n") == Counter([(1, 5), (3, 9), (4, 9)])
    land(("u", 1, 2, 3), ("c", 2, 1, 3), ("u", 3, 1, 3), ("d", 4, None, 3))
    land(("u", 1, 2, 3), ("u", 3, 0, 4))
    assert lake.rows(rows, "id", "n") == Counter([(1, 2), (2, 1), (3, 0)])
    spans = [(1, 9, 1, 2), (1, 5, 2, 3), (1, 2, 3, 0), (2, 9, 1, 2), (2, 1, 3, 0)]
    spans += [(3, 9, 1, 3), (3, 1, 3, 4), (3, 0, 4, 0), (4, 9, 1, 3)]
    assert lake.rows(versions, *VERSIONS) == Counter((i, n, at(a), at(b) if b else None) for i, n, a, b in spans)
    assert [lake.verify(table).outcome for table in (rows, versions)] == ["right", "right"]


def test_ties_count_in_the_order_of_any_log(spark):
    prices = lh.latest("a.prices", events("prices", "id int, n int, t timestamp"), key="id", deleted_when="n = 0")
    given = [{"id": id_, "n": n, "t": at(1)} for id_, n in [(1, 9), (1, 5), (2, 9), (2, 0), (3, 0), (3, 1)]]
    assert evaluated(spark, prices, given, "id", "n") == Counter([(1, 5), (3, 1)])


def test_a_second_snapshot_and_a_truncate_close_the_keys_before_them_also_behind_a_retention(lake):
    raw = log("rows", "id int, n int", retention="2h", partition="hour")
    rows, versions = lh.latest("a.rows", raw, key="id"), lh.history("a.versions", raw, key="id")
    base = 10**17  # Such a position has more digits than some of Spark's arithmetic keeps.
    lake.land("rows", snapshot([{"id": id_, "n": 1} for id_ in (1, 2, 3)], base + 100, at(1)))
    *begun, last = snapshot([{"id": 1, "n": 1}, {"id": 3, "n": 2}], base + 500, at(5))
    lake.land("rows", begun)
    lake.run(rows, versions)
    lake.maintain()
    assert (lake.rows(raw, "id"), lake.rows(rows, "id")) == ({1: 1}, Counter([1, 2, 3]))

    lake.land("rows", [last])
    lake.run(rows, versions)
    assert lake.rows(rows, "id", "n") == Counter([(1, 1), (3, 2)])

    lake.land("rows", [change("t", None, base + 600, at(6)), change("c", {"id": 1, "n": 1}, base + 700, at(7))])
    lake.run(rows, versions)
    late = [change("u", {"id": 3, "n": 3}, base + 550, at(5.5)), change("u", {"id": 2, "n": 7}, base + 150, at(2))]
    lake.land("rows", late)
    lake.run(rows, versions)
    assert lake.rows(rows, "id", "n") == {(1, 1): 1}
    spans = [(1, 1, 1, 6), (1, 1, 7, 0), (2, 1, 1, 2), (2, 7, 2, 5)]
    spans += [(3, 1, 1, 5), (3, 2, 5, 5.5), (3, 3, 5.5, 6)]
    assert lake.rows(versions, *VERSIONS) == Counter((i, n, at(a), at(b) if b else None) for i, n, a, b in spans)
    assert [lake.verify(table).outcome for table in (rows, versions)] == ["right", "right"]
    assert not lake.quarantine(raw, "reason") + lake.quarantine(rows, "reason")


def test_a_delete_with_only_its_key_needs_no_event_time_order_or_condition(spark):
    raw = log("rows", "id int, n int, placed_at timestamp", event_time="placed_at", since="2026-01-01")
    given = [change("c", {"id": id_, "n": 1, "placed_at": at(0)}, id_, at(1)) for id_ in (1, 2, 3)]
    # For a column that is NOT NULL, Debezium sends a zero.
    given += [change("d", {"id": 1}, 4, at(2)), change("d", {"id": 2, "placed_at": 0}, 5, at(2))]
    rows = lh.latest("a.rows", raw, key="id", order_by="n", deleted_when="n < 0")
    assert evaluated(spark, rows, given, "id") == {(3,): 1}


def test_snapshot_rows_come_before_the_changes_that_followed_them_whatever_their_positions(spark):
    rows = lh.latest("a.rows", log("rows", "id int, n int"), key="id")
    by_flink = [in_binlog("u", {"id": 1, "n": 2}, 4, at(1))]
    by_flink += [change("r", {"id": id_, "n": 7}, None, file="", pos=0, row=0, ts_ms=0) for id_ in (1, 2)]
    assert evaluated(spark, rows, by_flink, "id", "n") == Counter([(1, 2), (2, 7)])

    # The first transaction that is streamed was open when the snapshot was taken.
    given = snapshot([{"id": id_, "n": 7} for id_ in (1, 2, 4)], 500, at(2))
    first = [("u", 1, 2, 410), ("d", 2, None, 420), ("c", 3, 2, 430), ("u", 4, 2, 440)]
    given += [change(op, {"id": id_, "n": n}, lsn, at(1), sequence=f'[null,"{lsn}"]') for op, id_, n, lsn in first]
    given.append(change("u", {"id": 4, "n": 3}, 450, at(3), sequence='["520","450"]'))
    assert evaluated(spark, rows, given, "id", "n") == Counter([(1, 2), (3, 2), (4, 3)])


def test_a_key_that_is_not_the_primary_key_follows_the_old_row(lake):
    def user(id_, email):
        return {"id": id_, "email": email}

    raw = log("users", "id int, email string")
    users = lh.latest("a.users", raw, key="email")
    lake.land(
        "users", [change("c", user(id_, email), id_) for id_, email in enumerate(["first@example.com", "b", "c"], 1)]
    )
    lake.run(users)
    moves = [update(user(1, "first@example.com"), user(1, "x"), 4, at(30)), change("d", user(2, "b"), 5, at(30))]
    moves.append(update(user(3, "c"), user(3, "b"), 6, at(30)))
    lake.land("users", moves)
    lake.run(users)
    assert lake.rows(users, "id", "email") == Counter([(1, "x"), (3, "b")])
    assert lake.verify(users).outcome == "right"
    lake.erase(raw, "email = 'first@example.com'")
    assert (lake.rows(users, "id", "email"), lake.files_with("first@")) == (Counter([(1, "x"), (3, "b")]), [])


def test_erase_reaches_the_old_row_of_an_update_in_quarantine(lake):
    raw = log("users", "id int, email string, n int")
    old = [{"id": 1, "email": "secret@example.com", "n": 1}, {"id": 2, "email": "kept@example.com", "n": 1}]
    lake.land("users", [update(user, user | {"email": "new", "n": "n/a"}, user["id"], at(0)) for user in old])
    lake.run(raw)
    lake.erase(raw, "email = 'secret@example.com'")
    assert (lake.files_with("secret@"), lake.quarantine(raw, "reason").total()) == ([], 1)


USER, VECTOR = {"id": 1, "email": "a", "v": None}, {"id": 1, "email": "a", "v": [0.25] * 400}
STOPS = {
    "a delete has no email": ("email", [change("c", USER, 1), change("d", {"id": 1}, 2)]),
    "no earlier change has its email": ("email", [change("c", USER, 1), change("u", USER | {"email": "b"}, 2)]),
    "a large v became null": ("id", [change("c", VECTOR, 1), change("u", USER, 2), change("u", USER, 3)]),
    "positions have started again": (
        "id",
        [in_binlog("c", USER, 900, at(1)), in_binlog("u", USER, 4, at(2), file="other.000001")],
    ),
    "positions have started": ("id", [*snapshot([USER], 900, at(1)), change("c", USER | {"id": 2}, 4, at(2))]),
    "several tables": (
        "id",
        [change("c", USER, 1, table="a"), change("c", USER | {"id": 2}, 2, table="b"), change("t", None, 3, table="b")],
    ),
}


@pytest.mark.parametrize("cause", STOPS)
def test_a_log_that_cannot_give_the_right_rows_stops_its_table(spark, cause):
    key, given = STOPS[cause]
    users = lh.latest("a.users", log("users", "id int, email string, v array<double>"), key=key)
    with pytest.raises(Exception, match=cause):
        evaluated(spark, users, given, "id")


def test_what_only_resembles_such_a_log_goes_on(spark):
    users = lh.latest("a.users", log("users", "email string, id int, v array<double>"), key="id")
    given = [
        *snapshot([VECTOR], 10, table="a"),
        *snapshot([VECTOR | {"id": 2}, USER | {"id": 3, "v": [1.0]}], 20, table="b"),
        update(VECTOR, USER, 30, at(2), table="a"),
        change("u", VECTOR | {"id": 2}, 40, at(1), table="b"),
        change("u", USER | {"id": 3}, 50, at(3), table="b"),
        change("c", USER | {"id": 4}, 60, at(5), table="b"),
        change("u", USER | {"id": 4}, 70, at(4), table="b"),
        change("c", USER | {"id": 4}, 60, at(5), table="b"),
    ]
    sizes = evaluated(spark, users, given, "id", F.array_size("v"))
    assert sizes == Counter([(1, None), (2, 400), (3, None), (4, None)])


def test_no_placeholder_is_shown_and_a_value_outlasts_a_soft_delete(lake):
    rows = lh.latest("a.rows", log("rows", "id int, n int, body string"), key="id", deleted_when="n < 0")
    given = [("c", 1, 1, "big"), ("u", 1, -1, UNAVAILABLE), ("u", 1, 2, UNAVAILABLE), ("u", 2, 1, UNAVAILABLE)]
    given.append(("c", 3, 1, UNAVAILABLE))
    lake.land("rows", [change(op, {"id": i, "n": n, "body": body}, lsn) for lsn, (op, i, n, body) in enumerate(given)])
    lake.run(rows)
    assert lake.rows(rows, "id", "body") == Counter([(1, "big"), (2, None), (3, None)])
    assert [reason[:30] for reason in lake.quarantine(rows, "reason").elements()] == ["body is null in this table, si"]


@pytest.mark.parametrize("computed", ["length(body) AS size", "concat(body, title) AS body"])
def test_parse_may_not_compute_from_a_value_that_the_log_left_out(spark, computed):
    raw = log("rows", "id int, title string, body string", parse=f"SELECT id, {computed} FROM rows")
    with pytest.raises(Exception, match=r"left body out of a change.*after lh.latest"):
        evaluated(spark, raw, [change("u", {"id": 1, "title": "t", "body": UNAVAILABLE}, 2)], "id")


def test_parse_may_rename_such_a_value_and_compute_from_others(spark):
    parse = "SELECT id, upper(body) AS text, length(title) AS size FROM rows"
    rows = lh.latest("a.rows", log("rows", "id int, title string, body string", parse=parse), key="id")
    given = [change("c", {"id": 1, "title": "t", "body": "big"}, 1)]
    given.append(change("u", {"id": 1, "title": "tt", "body": UNAVAILABLE}, 2))
    assert evaluated(spark, rows, given, "text", "size") == {("BIG", 2): 1}


def test_old_values_of_a_column_that_parse_hides_are_not_stored(lake):
    raw = log("users", "id int, email string, card string", parse="SELECT id, email, md5(card) AS card FROM rows")
    old, new = ({"id": 1, "email": age, "card": f"{age} secret", "pin": f"{age} secret"} for age in ("old", "new"))
    lake.land("users", [change("c", old, 1), update(old, new, 2)])
    lake.run(users := lh.latest("a.users", raw, key="email"))
    assert (lake.rows(users, "email"), lake.files_with("secret")) == ({"new": 1}, [])


BETWEEN = [
    lambda raw: lh.by_row("a.open", raw)("SELECT * FROM rows WHERE status = 'open'"),
    lambda raw: lh.by_row("a.open", raw)(lambda rows: rows.where("status = 'open'")),
    lambda raw: lh.by_row("a.open", raw, expect={"open": "status = 'open'"})("SELECT * FROM rows"),
    lambda raw: lh.by_row("a.open", raw)("SELECT *, length(status) AS size FROM rows"),
    lambda raw: lh.by_row("a.open", raw)("SELECT *, explode(sequence(1, id)) AS n FROM rows"),
    lambda raw: lh.by_row("a.open", raw)("SELECT id, _position, _changed_at FROM rows"),
    lambda raw: lh.query("a.open", "SELECT * FROM r WHERE status = 'open'", inputs={"r": raw}),
    lambda raw: lh.by_row("a.all", lh.by_row("a.open", raw)("SELECT * FROM rows WHERE id > 0"))("SELECT * FROM rows"),
]


@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("kind", [lh.latest, lh.history])
def test_a_table_that_may_lose_changes_is_refused_before_a_fold(kind, between):
    table = between(log("orders", "id int, status string"))
    with pytest.raises(lh.LakehouseError, match=r"a.open .* Read raw.orders here, and filter or compute after"):
        kind("a.orders", table, key="id")
    assert kind("a.orders", table, key="id", unchecked=True).upstream == [table]


def test_a_query_without_event_time_is_refused_there_too_and_one_after_a_fold_is_not():
    def open_orders(table, columns):
        return lh.query("a.open", f"SELECT {columns} FROM r WHERE status = 'open'", inputs={"r": table})

    raw = log("orders", "id int, status string")
    with pytest.raises(lh.LakehouseError, match=r"a\.open stands between"):
        lh.latest("a.orders", open_orders(raw, "id, _position, _deleted"), key="id", order_by="_position")
    after = open_orders(lh.history("a.versions", raw, key="id"), "*")
    assert lh.latest("a.last_open", after, key="id", order_by="valid_from").upstream == [after]


def test_a_table_that_keeps_every_change_may_stand_before_a_fold(lake):
    doubled = lh.by_row("a.doubled", log("rows", "id int, n int"))("SELECT *, n * 2 AS twice FROM rows")
    lake.land("rows", [change("c", {"id": 1, "n": 1}, 1)])
    lake.run(rows := lh.latest("a.rows", doubled, key="id"))
    lake.land("rows", [change("t", None, 2), change("c", {"id": 2, "n": 2}, 3)])
    lake.run(rows)
    assert lake.rows(rows, "id", "twice") == {(2, 4): 1}


def test_a_new_deleted_when_judges_the_changes_behind_the_retention_again(lake):
    def declare(version, deleted_when):
        settings = {"key": "id", "version": version, "deleted_when": deleted_when}
        return lh.latest("a.rows", raw, **settings), lh.history("a.versions", raw, track="n", **settings)

    raw = events("rows", "id int, n int, t timestamp", retention="2h")
    lake.land("rows", [{"id": n, "n": n, "t": at(hours)} for n, hours in [(1, 0), (2, 0), (3, 0), (4, 9)]])
    lake.run(*declare(1, "n = 1"))
    lake.maintain()
    assert lake.rows(raw, "id") == {4: 1}
    lake.run(*(tables := declare(2, "n = 2")))
    assert [lake.rows(table, "id") for table in tables] == [Counter([1, 3, 4])] * 2
    assert lake.verify(tables[0]).outcome == "right"
    with pytest.raises(lh.LakehouseError, match="cannot judge its older changes"):
        lake.run(declare(3, "_source_file = 'x'")[0])
    with pytest.raises(lh.LakehouseError, match="cannot change its key or order_by"):
        lake.run(lh.latest("a.rows", raw, key="n", version=3))


def test_a_table_is_not_built_from_what_retention_has_left_of_a_databases_log(lake):
    raw = log("rows", "id int", retention="2h", partition="hour")
    lake.land("rows", [change("c", {"id": 1}, 1, at(0)), change("c", {"id": 2}, 2, at(9))])
    lake.run(raw)
    lake.maintain()
    with pytest.raises(lh.LakehouseError, match=r"retention has deleted.*snapshot"):
        lake.run(rows := lh.latest("a.rows", raw, key="id"))
    lake.land("rows", snapshot([{"id": 1}, {"id": 2}], 3, at(10)))
    lake.run(rows)
    assert lake.rows(rows, "id") == Counter([1, 2])


def test_doctor_names_the_connectors_settings_that_its_log_shows_to_be_wrong(lake):
    lake.land("good", [update(VECTOR, USER, 1)])
    lake.land("bad", [change("u", USER, 1), USER])
    lake.context.tables = [log(name, "id int, v array<double>") for name in ("good", "bad")]
    good, bad = (check for check in Doctor(lake.context).checks() if "connector" in check.name)
    assert "skipped.operations=none" in good.attempt()
    with pytest.raises(lh.LakehouseError, match=r"ExtractNewRecordState.*REPLICA IDENTITY FULL"):
        bad.attempt()
