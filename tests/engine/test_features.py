"""What feature tables promise beside their values: no leak, narrow repairs, bounded reads and clear errors."""

import bisect
import random
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from lakehouse.planning.times import from_micros, parse_duration
from tests.support.features import SCHEMA, all_metrics, before, measured, require_rows
from tests.support.lake import at, events, hour, hours, row


@pytest.fixture
def summarizing(lake):
    lake.context.limits = Limits(summary_rows=1)


def everything(lake, table):
    return sorted(lake.iceberg(table).scan().to_arrow().to_pylist(), key=lambda each: each["id"])


def test_events_after_a_rows_time_never_change_its_features(lake, summarizing):
    labels, clicks = events("labels"), events("clicks", SCHEMA)
    hourly = lh.aggregate("f.hourly", key="key", window="1h", metrics={"in_hour": lh.count(clicks)})
    versions = lh.history("f.versions", clicks, key="key", track="item")
    joined = lh.as_of_join("f.with_hour", labels, hourly, key="key")
    joined = lh.as_of_join("f.with_version", joined, versions, key="key")
    metrics = {"n": lh.count(clicks), "by_hours": lh.sum(hourly, "in_hour")}
    features = lh.trailing("f.all", joined, key="key", over="4h", metrics=metrics)
    lake.land("labels", [row("a", at(1)), row("b", at(1, 30))])
    lake.land("clicks", [row("1", at(0, 10), item="x", amount=1), row("2", at(1, 10), item="x", amount=2)])
    lake.land("clicks", [row("other", at(2), key="other")])
    lake.run(features)
    known = {"key": "k", "window_start": at(0), "in_hour": 1, "item": "x", "valid_from": at(0, 10), "by_hours": 1}
    expected = [{"id": "a", "t": at(1), "n": 1} | known, {"id": "b", "t": at(1, 30), "n": 2} | known]
    assert everything(lake, features) == expected

    # These change the open hour, an untracked column of the version, and the version's end.
    lake.land("clicks", [row("3", at(1, 30, 0, 1), item="x", amount=3), row("4", at(1, 40), item="y"), row("5", at(6))])
    commits = lake.run(features)
    assert everything(lake, features) == expected
    assert commits.rebuilt(joined) == commits.rebuilt(joined.upstream[0]) == []
    lake.backfill(joined.upstream[0])
    assert everything(lake, features) == expected


LOOKING_AHEAD = {
    "week": ("SELECT date_trunc('WEEK', t) AS ws, key, count(*) AS n FROM e GROUP BY ALL", "7d"),
    "sliding": (
        "SELECT window.start AS ws, key, count(*) AS n FROM e GROUP BY window(t, '2 hours', '1 hour'), key",
        "2h",
    ),
    "offset": (
        "SELECT window.start AS ws, key, count(*) AS n FROM e"
        " GROUP BY window(t, '2 hours', '2 hours', '30 minutes'), key",
        "2h",
    ),
    "running": (
        "SELECT ws, key, sum(n) OVER (PARTITION BY key ORDER BY ws"
        " RANGE BETWEEN INTERVAL 3 HOURS PRECEDING AND CURRENT ROW)"
        " AS n FROM (SELECT date_trunc('HOUR', t) AS ws, key, count(*) AS n FROM e GROUP BY ALL)",
        "1h",
    ),
    "for ever": (
        "SELECT ws, key, sum(n) OVER (PARTITION BY key ORDER BY ws) AS n"
        " FROM (SELECT date_trunc('HOUR', t) AS ws, key, count(*) AS n FROM e GROUP BY ALL)",
        "1h",
    ),
}


@pytest.mark.parametrize("name", LOOKING_AHEAD)
def test_a_row_of_a_query_counts_from_the_end_of_all_that_it_sums_up(spark, name):
    (sql, length), labels, clicks = LOOKING_AHEAD[name], events("labels"), events("clicks")
    summed = lh.query("f.summed", sql, inputs={"e": clicks})
    joined = lh.as_of_join("f.joined", labels, summed, key="key", unchecked=name == "for ever")
    given = {clicks: [row("1", at(0, 40))]}
    end = lh.testing.evaluate(summed, given).selectExpr("unix_micros(min(ws))").first()[0]
    end = from_micros(end) + parse_duration(length, "length")
    given[labels] = [row("before", end - timedelta(microseconds=1)), row("at", end)]
    assert dict(lh.testing.evaluate(joined, given).select("id", "n").collect()) == {"before": None, "at": 1}


def test_rows_that_look_ahead_or_have_different_windows_count_once_they_are_whole(lake, summarizing):
    labels, shown, plays = events("labels"), events("shown"), events("plays")
    played = lh.interval_join("f.played", shown, plays, key="key", before="0s", after="90m")
    hourly = lh.aggregate("f.hourly", key="key", window="1h", metrics={"n": lh.count(played)})
    sizes = [lh.aggregate(f"f.by_{w}", key="key", window=w, metrics={"m": lh.count(shown)}) for w in ("1h", "3h")]
    joined = lh.as_of_join("f.with_hour", labels, hourly, key="key")
    joined = lh.as_of_join("f.with_either", joined, lh.union("f.sizes", sizes), key="key")
    features = lh.trailing("f.all", joined, key="key", over="4h", metrics={"plays": lh.count(played)})
    times = {"a": at(2, 39), "b": at(2, 41), "c": at(3, 30), "d": at(4), "e": at(6, 41)}
    lake.land("labels", [row(name, time) for name, time in times.items()])
    for folder in ("shown", "plays"):
        lake.land(folder, [row("other", at(12), key="other")])
    lake.run(features)

    lake.land("shown", [row("1", at(1, 10))])
    lake.land("plays", [row("1", at(2, 40))])
    lake.run(features)
    # The match counts from 2:40 and its hour from 3:30. In the union, the rows of 0:00 and 1:00 count 3 hours later.
    expected = [(0, None, None), (1, None, None), (1, 1, at(0)), (1, 1, at(1)), (0, 1, at(1))]
    assert [(r["plays"], r["n"], r["window_start_right"]) for r in everything(lake, features)] == expected
    assert "counts from 1h 30m after the end of its window of 1h" in joined.upstream[0].explain({}).reason


def test_a_quiet_right_side_holds_nothing_back_and_a_late_row_repairs_only_what_it_changes(lake, summarizing):
    sales, prices = events("sales"), events("prices")
    priced = lh.as_of_join("f.priced", sales, prices, key="key")
    lake.land("prices", [row("ancient", at(-24 * 4000)), row("second", at(3))])
    lake.land("sales", [*(row(f"s{n}", at(n, 30)) for n in range(5)), row("other", at(2), key="other")])
    assert lake.run(priced).rebuilt(priced) == [(at(0), at(5))]
    assert lake.progress(priced).watermark == at(4, 30)

    lake.land("prices", [row("late", at(1)), row("second", at(3)), row("unsold", at(0), key="unsold")])
    assert lake.run(priced).rebuilt(priced) == [(at(1), at(3))]
    matches = dict(lake.rows(priced, "id", "id_right").keys())
    assert matches == {"s0": "ancient", "s1": "late", "s2": "late", "s3": "second", "s4": "second", "other": None}

    lake.sql("DELETE FROM lake.raw.prices WHERE id = 'ancient'")
    assert lake.run(priced).rebuilt(priced) == [hour(0)]
    assert lake.verify(priced).outcome == "right"


def test_a_correction_for_the_same_time_counts_because_it_arrives_later(lake, spark, summarizing):
    offers, scores = events("offers"), events("scores", "id string, key string, t timestamp, score int")
    cleaned = lh.by_row("f.cleaned", scores, dedupe_by="id")("SELECT * FROM rows WHERE score > 0")
    joined = lh.as_of_join("f.joined", offers, cleaned, key="key")
    ends = {"first": lh.first(cleaned, "score"), "last": lh.last(cleaned, "score")}
    recent = lh.trailing("f.recent", joined, key="key", over="6h", metrics=ends)
    hourly = lh.aggregate("f.hourly", key="key", window="1h", metrics=ends)
    nearest = lh.interval_join("f.nearest", offers, cleaned, key="key", before="6h", match="last")
    given = {offers: [row("offer", at(12))], scores: [row("b", at(9), score=90), row("z", at(13), "other", score=1)]}
    lake.land("offers", given[offers])
    lake.land("scores", given[scores])
    lake.run(recent, hourly, nearest)
    assert lake.rows(recent, "score", "first", "last") == {(90, 90, 90): 1}

    given[scores].append(row("a", at(9), score=40))
    lake.land("scores", given[scores][-1:])
    lake.run(recent, hourly, nearest)
    assert lake.rows(recent, "score", "first", "last") == {(40, 90, 40): 1}
    assert lake.rows(nearest, "score") == {40: 1}
    assert lake.rows(hourly, "first", "last") == {(90, 40): 1, (1, 1): 1}
    assert {lake.verify(table).outcome for table in (joined, hourly)} == {"right"}
    assert lh.testing.evaluate(recent, given, spark).select("score", "first", "last").collect() == [(40, 90, 40)]


def test_batches_and_slices_read_no_file_that_a_summary_stands_for_and_verify_does(lake, summarizing):
    labels, clicks = events("labels"), events("clicks")
    priced = lh.as_of_join("f.priced", labels, clicks, key="key")
    recent = lh.trailing("f.recent", priced, key="key", over="10h", metrics={"n": lh.count(clicks)})
    lake.land("clicks", [*(row(f"c{n}", at(n, 15)) for n in range(8)), row("other", at(10, 59), key="other")])
    lake.land("labels", [row("a", at(10, 10))])
    lake.run(recent)
    for task in lake.iceberg(clicks).scan(f"t >= '{at(1).isoformat()}' AND t < '{at(8).isoformat()}'").plan_files():
        lake.iceberg(clicks).io.delete(task.file.file_path)

    lake.land("labels", [row("b", at(10, 20))])
    lake.run(recent)
    assert lake.backfill(priced, hours(10, 11)).rebuilt(recent) == [hour(10)]
    assert lake.rows(recent, "id", "id_right", "n") == {("a", "c7", 8): 1, ("b", "c7", 7): 1}
    with pytest.raises(Exception, match=r"does not exist|NotFound|missing"):
        lake.verify(recent)


def test_a_backfill_a_new_column_and_an_erasure_upstream_reach_the_summaries(lake, summarizing):
    labels, raw = events("labels"), events("clicks")

    def declare(sql):
        clicks = lh.by_row("c.clicks", raw)(sql)
        priced = lh.as_of_join("f.priced", labels, clicks, key="key")
        return clicks, lh.trailing("f.recent", priced, key="key", over="9h", metrics={"m": lh.max(clicks, "id")})

    lake.land("clicks", [row("ann", at(1)), row("zenobia", at(2)), *(row("x", at(n), key="x") for n in (2, 2, 9))])
    lake.land("labels", [row("a", at(6))])
    lake.run(declare("SELECT id, key, t FROM rows")[1])
    clicks, recent = declare("SELECT upper(id) AS id, key, t, length(id) AS letters FROM rows")
    lake.context.tables = [recent, *recent.ancestors]
    lake.backfill(clicks, hours(2, 3))
    assert lake.rows(recent, "id_right", "letters", "m") == {("ZENOBIA", 7, "ann"): 1}
    lake.run(recent)
    assert any("__checkpoints" in path for path in lake.files_with("ZENOBIA"))
    assert any("__tiles_by_hour" in path for path in lake.files_with("ZENOBIA"))

    lake.erase(raw, "id = 'zenobia'")
    assert lake.files_with("ZENOBIA") == []
    assert lake.rows(recent, "id_right", "letters", "m") == {("ann", None, "ann"): 1}


def test_hours_roll_up_to_days_without_the_events(lake):
    rng, views = random.Random(1), events("views", SCHEMA.replace("amount int", "amount bigint"), partition="day")
    hourly = lh.aggregate("f.hourly", key="key", window="1h", metrics=all_metrics(views))
    metrics = {
        "n": lh.sum(hourly, "n"),
        "mean": lh.mean(hourly, "mean", weighted=True),
        "items": lh.count_distinct(hourly, "items"),
        "about": lh.count_distinct(hourly, "about", approximate=True),
        "p75": lh.percentile(hourly, "p75", 0.75),
        "earliest": lh.first(hourly, "earliest"),
        "newest": lh.last(hourly, "newest"),
        "top": lh.top(hourly, "top", 2),
    }
    daily, rows = lh.aggregate("f.daily", window="1d", metrics=metrics), []
    for _ in range(2):
        batch = [row("", at(minutes=rng.randrange(0, 2880, 30)), rng.choice("ab")) for _ in range(30)]
        batch = [each | {"amount": rng.randrange(99), "item": rng.choice([None, *"stuvwxyz"])} for each in batch]
        lake.land("views", batch)
        rows += batch
        lake.run(daily)
    days = [measured([each for each in rows if at(start) <= each["t"] < at(start + 24)]) for start in (0, 24)]
    require_rows(lake, daily, [{name: day[name] for name in metrics} for day in days])
    assert daily.upstream == [hourly]
    assert lake.verify(daily).outcome == "right"


def test_sketches_are_within_their_stated_error_and_verify_allows_that_and_no_more(lake, spark, summarizing):
    lake.sql("CREATE NAMESPACE lake.shop")
    lake.sql("CREATE TABLE lake.shop.views (key string, t timestamp, n bigint) PARTITIONED BY (hours(t))")
    views, labels = lh.external("shop.views", event_time="t"), events("labels")
    metrics = {"users": lh.count_distinct(views, "n", approximate=True), "p95": lh.percentile(views, "n", 0.95)}
    daily = lh.aggregate("f.daily", key="key", window="1d", metrics=metrics)
    recent = lh.trailing("f.recent", labels, key="key", over="1d", metrics=metrics)
    for half in (0, 1):
        time = f"timestamp_seconds({at(0).timestamp()} + id % 5 * 3600)"
        lake.sql(f"INSERT INTO lake.shop.views SELECT 'k', {time}, id * id FROM range({half}, 60000, 2)")
        lake.run(daily, recent)
    lake.land("labels", [row("a", at(5))])
    lake.run(daily, recent, complete=True)

    squares, counts = [n * n for n in range(60_000)], set()
    for table in (daily, recent):
        ((users, p95),) = lake.rows(table, "users", "p95")
        assert users == pytest.approx(60_000, rel=0.04)
        assert bisect.bisect(squares, p95) / 60_000 == pytest.approx(0.95, abs=0.01)
        assert lake.verify(table).outcome == "right"
        lake.sql(f"UPDATE lake.{table.name} SET p95 = {squares[54_000]}")
        assert lake.verify(table).outcome == "wrong"
        counts.add(users)
    assert len(counts) == 1


def test_a_query_with_distinct_counts_and_percentiles_reads_the_totals_of_past_hours(lake):
    lake.context.limits = Limits(summary_rows=1, closed_small_files=99)
    views = events("views", SCHEMA, partition="day")
    sql = """SELECT date_trunc('DAY', t) AS day, key, count(DISTINCT item) AS items, median(amount) AS middle,
             avg(amount) AS mean FROM views WHERE amount > 0 GROUP BY ALL"""
    daily = lh.query("f.daily", sql, inputs={"views": views})
    for time, item, amount in ((at(1), "x", 1), (at(2), "x", 1), (at(3), "y", 4), (at(0), "z", 9), (at(4), "y", 10)):
        lake.land("views", [row("", time, item=item, amount=amount)])
        lake.run(daily)
        if time == at(3):
            (first,) = lake.iceberg(views).scan(f"t = '{at(1).isoformat()}'").plan_files()
            lake.iceberg(views).io.delete(first.file.file_path)
    assert lake.rows(daily, "day", "items", "middle", "mean") == {(at(0), 3, 4.0, 5.0): 1}

    lake.land("views", [row("", at(25), item="x", amount=2)])
    lake.run(daily)
    assert lake.rows("f.daily__tiles_by_hour", "_period") == {}


def test_a_union_waits_for_no_input_and_widens_its_columns(lake):
    web = events("web", "id string, t timestamp, n int, price decimal(5,1), page string")
    app = events("app", "ID string, t timestamp, n bigint, price decimal(6,3)")
    both = lh.union("c.both", [web, app])
    sql = "SELECT id, t FROM web UNION ALL SELECT id, t FROM app"
    as_query = lh.query("c.as_query", sql, inputs={"web": web, "app": app})
    lake.run(both, as_query)
    lake.land("web", [{"id": "w", "t": at(5), "n": 1, "price": 1234.5, "page": "home"}])
    lake.run(both, as_query)
    assert lake.rows(both, "id") == lake.rows(as_query, "id") == {"w": 1}
    assert lake.progress(both).watermark is None

    lake.land("app", [{"ID": "a", "t": at(1), "n": 2**40, "price": 0.125}])
    lake.run(both)
    expected = {("w", 1, Decimal("1234.5"), "home"): 1, ("a", 2**40, Decimal("0.125"), None): 1}
    assert lake.rows(both, "id", "n", "price", "page") == expected
    assert lake.progress(both).watermark == at(1)


def test_get_gives_the_rows_of_a_key_without_spark(lake, monkeypatch):
    clicks = events("clicks", "key string, t timestamp, n int, tags map<string,int>")
    totals = lh.aggregate("f.totals", key="key", window="1h", metrics={"mean": lh.mean(clicks, "n")})
    last = lh.latest("f.last", clicks, key="key")
    with pytest.raises(lh.LakehouseError, match=r"f\.totals has not been built"):
        lh.Lake().get(totals, key="a")
    lake.context.limits = Limits(tiny_bytes=0)
    for time in (2, 1, 3):
        lake.land("clicks", [{"key": key, "t": at(time), "n": time, "tags": {"x": 1}} for key in ("it's", "b")])
        lake.run(totals, last)
    monkeypatch.setenv("SPARK_REMOTE", "sc://127.0.0.1:1")

    monkeypatch.setattr("pyspark.SparkContext._active_spark_context", None)
    totals = lh.aggregate("f.totals", key="key", window="1h", metrics={"mean": lh.mean(clicks, "n")})

    get = lh.Lake().get
    assert get(totals, key="it's") == [{"window_start": at(n), "key": "it's", "mean": float(n)} for n in (1, 2, 3)]
    assert get("f.last", key="b") == [{"key": "b", "t": at(3), "n": 3, "tags": {"x": 1}}]
    assert get(clicks, key="b", t=at(3).replace(tzinfo=None)) == get(last, key="b")
    assert get(totals, key="nobody") == get(totals, key=None) == []
    for key, message in [
        ({"kye": "b"}, r"kye is not a column of f\.last\. Did you mean key"),
        ({"key": 5}, r"key is of type string in f\.last, and cannot be looked up by the int 5"),
        ({"n": "3"}, "n is of type int"),
        ({"n": 2.5}, "n is of type int"),
        ({}, "Give the key"),
    ]:
        with pytest.raises(lh.LakehouseError, match=message):
            get(last, **key)


def test_evaluate_gives_steps_local_days_exact_decimals_and_long_lists(spark):
    clicks = events("clicks", "`a.key` string, t timestamp, `it's` decimal(30,12)")
    metrics = {"a sum": lh.sum(clicks, "it's"), "best": lh.top(clicks, "it's", 20)}
    steps = lh.trailing("f.steps", "1h", key="a.key", over=["30m", timedelta(minutes=90), "2d"], metrics=metrics)
    tiny = Decimal("1e-12")
    given = {clicks: [{"a.key": "k", "t": t, "it's": f"{tiny:f}"} for t in (at(0, 40), at(1, 10), at(2, 0))]}
    rows = lh.testing.evaluate(steps, given).orderBy("window_end").collect()
    assert [(r["a sum_30m"], r["a sum_90m"], len(r["best_2d"])) for r in rows] == [
        (tiny, tiny, 1),
        (None, 2 * tiny, 2),
        (None, tiny, 3),
    ]

    zone, labels = "America/New_York", events("labels")
    days = lh.aggregate("f.days", key="a.key", window="1d", timezone=zone, metrics={"n": lh.count(clicks)})
    joined = lh.as_of_join("f.joined", labels, days, key={"key": "a.key"})
    midnight = datetime(2026, 3, 9, tzinfo=ZoneInfo(zone))  # It ends a day of 23 hours.
    given = {clicks: [{"a.key": "k", "t": midnight - timedelta(hours=5)}]}
    given[labels] = [row("before", midnight - timedelta(microseconds=1)), row("at", midnight)]
    assert dict(lh.testing.evaluate(joined, given).select("id", "n").collect()) == {"before": None, "at": 1}


@pytest.mark.parametrize("shape", ["random", "rising", "few values"])
def test_a_key_with_many_rows_has_the_right_greatest_and_distinct_values(spark, shape):
    rng, clicks = random.Random(2), events("clicks", SCHEMA)
    amount = {"random": lambda _: rng.randrange(500), "rising": lambda n: n // 3, "few values": lambda n: n % 4}[shape]
    rows = [row(str(n), at(minutes=n // 2), amount=amount(n)) for n in range(600)]
    metrics = {"top": lh.top(clicks, "amount", 3), "values": lh.count_distinct(clicks, "amount")}
    recent = lh.trailing("f.recent", clicks, key="key", over="130m", metrics=metrics)
    found = {r["id"]: (r["top"], r["values"]) for r in lh.testing.evaluate(recent, {clicks: rows}).collect()}
    seen = {r["id"]: [e["amount"] for e in before(rows, "k", r["t"], timedelta(minutes=130))] for r in rows}
    assert found == {id_: (sorted(amounts)[:-4:-1], len(set(amounts))) for id_, amounts in seen.items()}


def test_columns_that_are_missing_or_do_not_fit_are_named_with_their_tables_and_types(spark):
    text, number = events("text"), events("number", "id string, key bigint, t timestamp")
    clash = r"key is of type string in raw\.text, and key of type bigint in raw\.number"

    def recent(metric, name="m"):
        return lh.trailing("f.t", text, key="key", over="1h", metrics={name: metric})

    for table, message in [
        (lh.union("f.t", [text, number]), clash),
        (lh.as_of_join("f.t", text, number, key="key"), clash),
        (recent(lh.count(number)), clash),
        (lh.as_of_join("f.t", text, number, key={"id": "sku"}), r"sku, which is not a column of raw\.number"),
        (recent(lh.last(text, "kye")), r"kye, which is not a column of raw\.text\. Did you mean key"),
        (recent(lh.percentile(text, "id", 0.5)), r"takes a number, and id is of type string in raw\.text"),
        (recent(lh.count(text), "ID"), r"raw\.text has a column ID"),
    ]:
        with pytest.raises(lh.LakehouseError, match=message):
            lh.testing.evaluate(table, {read: [] for read in table.upstream})


def test_wrong_declarations_say_what_to_write():
    clicks, kept = events("clicks"), events("kept", retention="7d")
    counted = {"key": "key", "metrics": {"n": lh.count(kept)}}
    metrics = {"about": lh.count_distinct(clicks, "id", True), "top": lh.top(clicks, "id", 2)}
    hourly = lh.aggregate("f.hourly", window="1h", metrics=metrics)
    rolled = {"top": lh.top(hourly, "top", 2)}
    versions = lh.history("f.versions", clicks, key="key", track="id")
    copied = lh.by_row("f.copied", versions)("SELECT * FROM rows")
    counts = lh.aggregate("f.counts", key="key", window="1h", metrics={"n": lh.count(clicks)})
    means = lh.aggregate("f.means", window="1h", metrics={"mean": lh.mean(clicks, "n")})
    assert lh.mean(means, "mean", weighted=False) != lh.mean(means, "mean", weighted=True)
    totals = lh.by_key("f.totals", inputs={"rows": clicks}, key="key")("SELECT key, count(*) n FROM rows GROUP BY key")
    told = lh.by_row("f.told", clicks, lookups={"totals": totals})("SELECT * FROM rows JOIN totals USING (key)")
    of_told = {"key": "key", "metrics": {"n": lh.max(lh.union("f.both", [clicks, told]), "n")}}
    assert lh.as_of_join("f.t", clicks, told, key="key", unchecked=True)
    for declare, message in [
        (lambda: lh.as_of_join("f.t", clicks, told, key="key"), r"f\.told looks up in f\.totals.*its future"),
        (lambda: lh.as_of_join("f.t", clicks, lh.history("f.h", told, key="key"), key="key"), r"looks up in f\.totals"),
        (lambda: lh.trailing("f.t", clicks, over="1h", **of_told), r"f\.both has values that f\.told looks up"),
        (lambda: lh.aggregate("f.t", window="90m", metrics={"n": lh.sum(counts, "n")}), "cannot be rolled up"),
        (lambda: lh.aggregate("f.t", window="10m", metrics={"n": lh.max(counts, "n")}), "cannot be rolled up"),
        (lambda: lh.as_of_join("f.t", clicks, copied, key="key"), r"f\.copied replaces its rows"),
        (lambda: lh.trailing("f.t", clicks, key="key", over="1h", metrics={"n": lh.count(versions)}), "its future"),
        (lambda: lh.union("f.t", clicks), "Give a list"),
        (lambda: lh.union("f.t", [clicks, clicks]), "twice"),
        (lambda: lh.union("f.t", [clicks, hourly]), "window_start in f.hourly"),
        (lambda: lh.as_of_join("f.t", clicks, kept, key="key"), "retention. Give within="),
        (lambda: lh.as_of_join("f.t", clicks, lh.latest("f.l", clicks, key="key"), key="key"), "lh.history"),
        (lambda: lh.trailing("f.t", "1h", over="1h", **counted), "keep_idle=False"),
        (lambda: lh.trailing("f.t", "1ms", over="1h", **counted), "a second or more"),
        (lambda: lh.trailing("f.t", clicks, over=["1h", "60m"], **counted), "different durations"),
        (
            lambda: lh.trailing("f.t", clicks, key="k", over="1h", metrics={"t": lh.top(kept, "id", 101)}),
            "up to 100 values",
        ),
        (lambda: lh.percentile(clicks, "n", 95), "from 0 to 1"),
        (lambda: lh.count_distinct(hourly, "about"), "approximate=True"),
        (lambda: lh.top(hourly, "top", 3), "keeps only 2"),
        (lambda: lh.mean(means, "mean"), "is itself a mean.*weighted=True.*weighted=False"),
        (lambda: lh.mean(hourly, "top", weighted=True), "is for an lh.mean"),
        (lambda: lh.aggregate("f.t", window="90m", metrics=rolled), "cannot be rolled up"),
        (lambda: lh.aggregate("f.t", window="1d", timezone="Asia/Kolkata", metrics=rolled), "cannot be rolled up"),
    ]:
        with pytest.raises(lh.LakehouseError, match=message):
            declare()
