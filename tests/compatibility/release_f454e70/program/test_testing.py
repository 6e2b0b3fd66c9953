from datetime import UTC, datetime

import pytest

import lakehouse as lh
from tests.compatibility.release_f454e70.program import definitions as shop
from tests.compatibility.release_f454e70.program import visits
from tests.support.lake import at, row

VISITS = [row(" a", at(0), n=1), row("b", at(0, 30), n=4), row("c", at(2), "j", n=2)]


def test_evaluate_gives_the_rows_of_a_table_and_raises_on_a_failed_expectation(spark):
    rows = lh.testing.evaluate(table=visits.clean, inputs={"raw.visits": VISITS}, spark=spark)
    assert sorted(row.id for row in rows.collect()) == ["a", "b", "c"]
    with pytest.raises(lh.LakehouseError, match="named"):
        lh.testing.evaluate(visits.clean, {"rows": [row(None, at(0))]}, spark)


def test_a_join_and_the_metrics_take_their_tables_by_position_and_have_their_defaults(spark):
    left, right = lh.external("a.left", event_time="t"), lh.external("a.right", event_time="t")
    pairs = lh.interval_join("a.pairs", left, right, key="key", after="1h")
    metrics = {
        "pairs": lh.count(pairs, "id_right"),
        "total": lh.sum(pairs, "n"),
        "least": lh.min(pairs, "n"),
        "most": lh.max(pairs, "n"),
        "mean": lh.mean(pairs, "n"),
    }
    inputs = {left: [row("l", at(0)), row("alone", at(0), "z")], right: VISITS}
    rows = lh.testing.evaluate(lh.aggregate("a.all", window="1h", metrics=metrics), inputs, spark)
    assert rows.select(*metrics).collect() == [(2, 5, 1, 4, 2.5)]


def test_features_are_evaluated_over_a_union(spark):
    web, app = lh.external("a.web", event_time="t"), lh.external("a.app", event_time="t")
    both = lh.union("a.both", [web, app])
    metrics = {
        "kinds": lh.count_distinct(both, "id"),
        "oldest": lh.first(both, "n"),
        "newest": lh.last(both, "n"),
        "best": lh.top(both, "n", 1),
        "median": lh.percentile(both, "n", 0.5),
    }
    habits = lh.trailing("a.habits", app, key="key", over="2h", metrics=metrics)
    rows = lh.testing.evaluate(habits, {web: VISITS, app: [row("z", at(1), n=9)]}, spark)
    assert rows.select(*metrics).collect() == [(2, 1, 4, [4], 1.0)]


def test_check_passes_code_that_keeps_its_contract_and_raises_on_code_that_does_not(spark):
    seen = lh.external("a.seen", event_time="t")
    inputs = {seen: spark.createDataFrame([("k", at(0)), ("j", at(2))], "key string, t timestamp")}
    own = lh.by_key("a.own", inputs={"rows": seen}, key="key")("SELECT key, count(*) AS n FROM rows GROUP BY key")
    lh.testing.check(table=own, inputs=inputs, spark=spark)
    running = lh.by_time("a.running", inputs={"rows": seen})("SELECT t, count(*) OVER (ORDER BY t) AS n FROM rows")
    with pytest.raises(lh.testing.BrokenContract) as broken:
        lh.testing.check(running, inputs)
    assert isinstance(broken.value, AssertionError)
    assert isinstance(broken.value, lh.LakehouseError)


def test_a_decorated_function_stays_callable(spark):
    rows = spark.createDataFrame([(" a ", "k", datetime(2026, 3, 1, tzinfo=UTC))], "id string, key string, t timestamp")
    assert visits.clean(rows).first().id == "a"
    products, taxes = spark.sql("SELECT 'tea' AS product, 'A' AS label"), spark.sql("SELECT 'A' AS label, 7 AS percent")
    assert shop.taxed(products=products, taxes=taxes).collect() == [("tea", 7)]
