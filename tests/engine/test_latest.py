from collections import Counter
from dataclasses import replace

import pytest

import lakehouse as lh
from lakehouse.operations.backfill import Backfill
from lakehouse.planning.inputs import Limits
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.runtime.control import cancel, open_backfills
from lakehouse.storage.history.timeline import delete_files_of
from tests.support.lake import at, events

SCHEMA = "sku string, version int, op string, price int, t timestamp"
BY_VERSION = {"key": "sku", "order_by": "version", "deleted_when": "op = 'D'"}


def price(sku, version, price=0, op="U", hours=0):
    return {"sku": sku, "version": version, "op": op, "price": price, "t": at(hours)}


@pytest.mark.long
def test_rows_outlive_their_log_through_late_changes_a_backfill_and_an_erasure(lake):
    raw = events("prices", SCHEMA, retention="2h")
    prices, versions = (
        lh.latest("a.prices", raw, **BY_VERSION),
        lh.history("a.versions", raw, track="price", **BY_VERSION),
    )
    old = [price("kept", 2, 10), price("gone", 5, op="D"), price("secret-1", 1, 7), price("secret-2", 1, op="D")]
    lake.land("prices", [*old, price(None, 1, hours=9), price("unordered", None, hours=9), price("new", 1, 1, hours=9)])
    lake.run(prices, versions)
    lake.maintain()
    assert set(lake.rows(raw, "sku")) == {None, "unordered", "new"}
    assert lake.quarantine(prices, "reason") == {"sku is null": 1, "version is null": 1}

    lake.land("prices", [price("kept", 1, 99, hours=9), price("gone", 4, 99, hours=9), price("new", 2, 2, hours=10)])
    lake.run(prices, versions)
    expected = Counter([("kept", 10), ("secret-1", 7), ("new", 2)])
    assert lake.rows(prices, "sku", "price") == expected
    lake.backfill(prices)
    assert lake.rows(prices, "sku", "price") == expected
    assert lake.quarantine(prices, "reason").total() == 2
    assert [lake.verify(table).outcome for table in (prices, versions)] == ["right", "right"]

    lake.erase(raw, "sku LIKE 'secret-%' OR (sku = 'new' AND version = 2)")
    assert lake.rows(prices, "sku", "price") == Counter([("kept", 10), ("new", 1)])
    assert lake.rows(versions, "sku", "price") == Counter([("kept", 99), ("kept", 10), ("gone", 99), ("new", 1)])
    assert lake.files_with("secret-") == []


def test_retention_waits_for_changes_that_have_not_been_read(lake):
    raw = events("prices", SCHEMA, retention="1h")
    prices = lh.latest("a.prices", raw, **BY_VERSION)
    lake.land("prices", [price("a", 1)])
    lake.run(prices)
    lake.land("prices", [price("b", 1, hours=3), price("c", 1, hours=9)])
    lake.run(raw)
    lake.maintain()
    assert set(lake.rows(raw, "sku")) == {"b", "c"}


def test_a_build_in_slices_lets_live_batches_through_and_resumes(lake):
    raw = events("prices", SCHEMA)
    prices = lh.latest("a.prices", raw, **BY_VERSION)
    skus = [f"sku {number}" for number in range(60)]
    lake.land("prices", [price(sku, 1, 1) for sku in skus])
    lake.run(raw)
    lake.context.limits = Limits(slice_bytes=lake.store.load(raw.name).size * 6 // 16 + 1)
    first = lake.step(prices)[-1]
    assert 0 < first.written < 60
    assert (first.state.progress.buckets, bool(first.state.progress.pending)) == (6, True)

    lake.land("prices", [price(sku, 2, 2) for sku in skus])
    lake.run(raw)
    lake.step(prices)
    assert lake.rows(prices, "price") == {2: first.written}
    rest = [commit.written for commit in lake.run(prices).all]  # as after a kill, by a run that knows nothing
    assert len(rest) > 1
    assert sum(rest) == 60 - first.written
    assert lake.rows(prices, "sku", "price") == Counter((sku, 2) for sku in skus)

    Backfill(lake.context, [prices], ALL_TIME).request()
    lake.land("prices", [price(sku, 3, 3) for sku in skus])
    lake.run(raw)
    assert lake.step(prices)[-1].state.progress.buckets
    list(cancel(view := lake.view(prices), open_backfills(view, prices)))
    lake.run(prices)
    assert lake.rows(prices, "price") == {3: 60}


def test_delete_files_stay_few_and_upkeep_applies_them(lake, monkeypatch):
    monkeypatch.setattr("lakehouse.storage.commits.deletes._MAX_SHARED", 700)
    raw = events("prices", SCHEMA)
    prices = lh.latest("a.prices", raw, **BY_VERSION)
    lake.land("prices", [price(f"sku {number}", 0) for number in range(2000)])
    lake.run(prices)
    shapes = []
    for version in range(1, 4):
        lake.land("prices", [price(f"sku {number}", version, version) for number in range(version, 2000, 5)])
        lake.step(raw), lake.step(prices)
        state = lake.store.load(prices.name)
        shapes.append(sorted(file.record_count for file in delete_files_of(state.head, state.iceberg.io)))
    assert shapes == [[400], [800], [400, 800]]
    expected = {0: 800, 1: 400, 2: 400, 3: 400}
    assert (
        lake.rows(prices, "price")
        == dict(map(tuple, lake.sql("SELECT price, count(*) FROM lake.a.prices GROUP BY 1")))
        == expected
    )
    lake.maintain()
    state = lake.store.load(prices.name)
    assert (state.has_delete_files, state.rows, lake.rows(prices, "price")) == (False, 2000, expected)


def test_a_batch_of_recent_keys_opens_neither_the_files_of_older_ones_nor_the_old_log(lake):
    raw = events("prices", SCHEMA)
    prices = lh.latest("a.prices", raw, **BY_VERSION)
    lake.land("prices", [price(f"sku {number:04}", 1) for number in range(1000, 2000)])
    lake.run(prices)
    old = list((lake.home / "warehouse").glob("*/prices/data/**/*.parquet"))
    lake.land("prices", [price(f"sku {number:04}", 1) for number in (*range(10), *range(3000, 3500))])
    lake.run(prices)
    hidden = {path: path.rename(path.with_suffix(".hidden")) for path in old}
    lake.land("prices", [price(f"sku {number:04}", 2, 7) for number in (5, *range(3200, 3600))])
    lake.run(prices)
    for path, moved in hidden.items():
        moved.rename(path)
    assert (len(old), lake.rows(prices, "price")) == (2, {0: 1209, 7: 401})


def test_a_keyed_table_feeds_joins_and_windows_and_may_gain_its_event_time_later(lake):
    raw, clicks = events("prices", SCHEMA + ", since timestamp"), events("clicks", "sku string, t timestamp")
    lake.land("prices", [price("a", 1, 5) | {"since": at(1)}, price("b", 1, 6) | {"since": at(2)}])
    lake.land("clicks", [{"sku": "a", "t": at(1, 30)}, {"sku": "b", "t": at(5, 30)}])
    lake.run(lh.latest("a.prices", raw, **BY_VERSION))
    prices = lh.latest("a.prices", raw, event_time="since", version=2, **BY_VERSION)
    joined = lh.interval_join("a.joined", prices, clicks, key="sku", after="1h", how="left")
    counted = lh.by_time("a.counted", inputs={"rows": prices}, before="2h")(
        "SELECT sku, since, count(*) OVER (ORDER BY since RANGE INTERVAL 2 HOURS PRECEDING) AS n FROM rows"
    )
    lake.run(joined, counted, complete=True)
    assert lake.rows(joined, "sku", "t_right") == Counter([("a", at(1, 30)), ("b", None)])
    assert lake.rows(counted, "sku", "n") == Counter([("a", 1), ("b", 2)])

    lake.land("prices", [price("a", 2, op="D"), price("b", 2, 7) | {"since": at(5)}])
    lake.run(joined, counted, complete=True)
    assert lake.rows(joined, "sku", "price", "t_right") == {("b", 7, at(5, 30)): 1}
    assert lake.rows(counted, "sku", "n") == {("b", 1): 1}


def test_a_new_version_may_retype_the_key_and_then_take_another(lake):
    def declare(version, sku, key="sku"):
        log = lh.by_row("a.log", raw, version=version)(f"SELECT {sku} AS sku, version, op, price, t FROM rows")
        return lh.latest("a.prices", log, version=version, **BY_VERSION | {"key": key})

    raw = events("prices", SCHEMA)
    lake.land("prices", [price("1", 1, 5), price("1", 2, 6), price("2", 1, op="D"), price("3", 3, 6)])
    lake.run(declare(1, "sku"))
    lake.run(prices := declare(2, "int(sku)"))
    lake.land("prices", [price("2", 0, 7)])
    lake.run(prices)
    assert lake.rows(prices, "sku", "price") == Counter([(1, 6), (3, 6)])
    lake.run(declare(3, "int(sku)", key="price"))
    assert lake.rows(prices, "sku", "price") == Counter([(1, 5), (3, 6), (2, 7)])


def test_a_map_in_another_order_opens_no_version_and_a_sentinel_time_is_warned_of(lake):
    raw = events("prices", "sku string, tags array<map<string,int>>, ends timestamp, t timestamp")
    maps = [{"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 2, "b": 2}]
    lake.land("prices", [{"sku": "a", "tags": [m], "ends": "9999-12-31", "t": at(n)} for n, m in enumerate(maps)])
    lake.run(versions := lh.history("a.versions", raw, key="sku", track="tags"))
    assert lake.rows(versions, "valid_from", "valid_to") == Counter([(at(0), at(2)), (at(2), None)])
    (warning,) = lake.run(lh.latest("a.prices", raw, key="sku", event_time="ends"), warns=True).warnings
    assert "outside the years 1000 to 8999" in warning


def test_by_row_follows_a_reference_and_an_external_table_without_their_keys(lake):
    labels = lh.reference("raw.labels", lh.Files("labels"), schema="a int, b int, label string", key=["a", "b"])
    lake.sql("CREATE NAMESPACE lake.shop")
    lake.sql("CREATE TABLE lake.shop.tags AS SELECT * FROM VALUES (1, 'x'), (2, 'x'), (2, 'x'), (3, 'y') t(n, label)")
    loud = lh.by_row("a.loud", labels)("SELECT upper(label) AS label FROM rows")
    twice = lh.by_row("a.twice", loud)(lambda rows: rows.selectExpr("explode(array(label, label)) AS label"))
    tags = lh.by_row("a.tags", lh.external("shop.tags"))(lambda rows: rows.where("n < 3").select("label"))
    lake.land("labels", [{"a": 1, "b": b, "label": "x"} for b in (1, 2)])
    lake.run(twice, tags)
    assert (lake.rows(twice, "label"), lake.rows(tags, "label")) == ({"X": 4}, {"x": 3})

    lake.land("labels", [{"a": 1, "b": 2, "label": "y"}])
    lake.sql("UPDATE lake.shop.tags SET n = 5 - n WHERE n > 1")
    lake.run(twice, tags)
    assert (lake.rows(twice, "label"), lake.rows(tags, "label")) == ({"X": 2, "Y": 2}, {"x": 1, "y": 1})


def test_a_change_of_most_keys_is_computed_whole_and_in_slices(lake, monkeypatch):
    monkeypatch.setattr("lakehouse.spark.keys.sets._FEW_KEYS", 10)
    raw = events("prices", SCHEMA)
    counts = lh.by_key("a.counts", inputs={"rows": raw}, key="sku")("SELECT sku, count(*) AS n FROM rows GROUP BY sku")
    lake.land("prices", [price(f"sku {number}", 1) for number in range(300)])
    lake.run(counts)
    lake.context.limits = replace(lake.context.limits, slice_bytes=lake.store.load(raw.name).size * 3 // 2)
    lake.land("prices", [price(f"sku {number}", 2) for number in range(50, 350)])
    records = [commit.state.progress for commit in lake.run(counts).all if commit.table is counts]
    assert [(*record.causes, record.operation) for record in records] == [
        ("backlog", "advance"),
        ("backlog", "rebuild"),
        ("rebuild",),
    ]
    assert lake.rows(counts, "n") == {1: 100, 2: 250}


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda raw: lh.latest("a.b", raw, key="skus"), "key names skus, which the schema lacks. Did you mean sku"),
        (lambda raw: lh.history("a.b", raw, key="sku", track=["cost"]), "track names cost"),
        (lambda raw: lh.latest("a.b", lh.external("x.y"), key="id"), "x.y has no event time, so give"),
        (lambda raw: lh.by_row("a.c", lh.latest("a.b", raw, key="sku"), dedupe_by="sku"), "dedupe_by is for events"),
        (lambda raw: lh.by_row("a.c", lh.sink("a.b", raw)(lambda changes, batch: None)), "a sink, which has no rows"),
        (lambda raw: lh.sink("a.b", raw)(lambda changes: None), r"takes \(changes, batch\)"),
        (
            lambda raw: lh.aggregate("a.c", window="1h", metrics={"n": lh.count(lh.latest("a.b", raw, key="sku"))}),
            "event_time=",
        ),
    ],
)
def test_a_wrong_declaration_says_what_to_change(declare, message):
    with pytest.raises(lh.LakehouseError, match=message):
        declare(events("prices", SCHEMA))
