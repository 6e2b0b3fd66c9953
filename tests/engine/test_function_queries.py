"""`lh.query` on a function."""

from collections import Counter
from itertools import count
from random import Random

import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.operations.explain import explain
from lakehouse.planning.inputs import Limits
from tests.support.lake import at, events

SCHEMA = "id int, region int, n int, v int, t timestamp"


def doubled(orders, regions):
    return orders.where("n > 1").join(regions.selectExpr("id AS region", "n AS boss"), "region").select("id", "boss")


def with_boss(orders, regions):
    return orders.join(regions.selectExpr("id AS region", "n AS boss"), "region", "left").select("id", "boss")


def by_region(orders, regions):
    totals = orders.groupBy("region").agg(F.sum("n").alias("total"))
    return totals.join(regions.groupBy("region").count(), "region", "left")


def ranked(orders, regions):
    place = F.rank().over(Window.partitionBy("region").orderBy("n"))
    return orders.select("id", "region", place.alias("place")).join(regions.selectExpr("id AS region", "v"), "region")


def above_mean(orders, regions):
    return orders.where(F.col("n") > orders.agg(F.avg("n")).first()[0].real).select("id")


STRATEGIES = {doubled: "rows", with_boss: "full", by_region: "keys", ranked: "keys", above_mean: "full"}


def test_a_function_is_kept_by_row_by_key_or_in_full_and_equals_its_plain_call(lake, spark, caplog):
    lake.context.limits, random, versions = Limits(tiny_bytes=0), Random(3), count()
    held = {"orders": {}, "regions": {}}
    inputs = {name: lh.latest(f"now.{name}", events(name, SCHEMA), key="id", order_by="v") for name in held}
    inputs["orders"] = lh.view("v.orders", "SELECT * FROM o WHERE n < 9", inputs={"o": inputs["orders"]})
    tables = {function: lh.query(f"f.{function.__name__}", inputs=inputs)(function) for function in STRATEGIES}
    assert explain(lake.view(tables[ranked]), tables[ranked]).strategy == "unknown"
    for changed in (held, held, ["orders"], ["regions"]):
        for name in changed:
            ids = random.sample(range(20 if name == "orders" else 5), 8 if name == "orders" else 2)
            rows = [(id, random.randrange(4), random.randrange(10), next(versions), at(1)) for id in ids]
            lake.land(name, [dict(zip(("id", "region", "n", "v", "t"), each, strict=True)) for each in rows])
            held[name] |= {each[0]: each for each in rows}
        lake.run(*tables.values())
        orders, regions = (spark.createDataFrame(list(rows.values()), SCHEMA) for rows in held.values())
        for function, table in tables.items():
            expected = function(orders.where("n < 9"), regions)
            stored = Counter(tuple(each.values()) for each in lake.iceberg(table).scan().to_arrow().to_pylist())
            assert stored == Counter(map(tuple, expected.collect())), function.__name__
    plans = {function: explain(lake.view(table), table) for function, table in tables.items()}
    assert {function: plan.strategy for function, plan in plans.items()} == STRATEGIES
    assert "A change in now.regions computes everything" in plans[with_boss].reason
    assert "an action on an input" in plans[above_mean].reason
    assert [bool(lake.progress(table).costs.followed) for table in tables.values()] == [True] * 4 + [False]
    assert {lake.verify(table).outcome for table in tables.values()} == {"right"}
    assert "following its changes failed" not in caplog.text


@pytest.mark.parametrize(("column", "message"), [(F.rand, "non-deterministic"), (F.current_date, "write it as SQL")])
def test_a_function_that_is_not_deterministic_is_refused(lake, column, message):
    table = lh.query("f.varying", inputs={"rows": events("orders", SCHEMA)})(lambda rows: rows.select("id", column()))
    with pytest.raises(lh.LakehouseError, match=message):
        lake.run(table)
