"""What a query's table does beside equalling its query: partitions, expectations, slices, edits and faults."""

import logging

import pytest

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from tests.support.lake import at, events, hours, row
from tests.support.shop import Shop


@pytest.fixture
def shop(lake):
    lake.context.limits = Limits(tiny_bytes=0)
    shop = Shop(lake)
    shop.change(o1=("ann", 5), o2=("ann", 7), o3=("bob", 1))
    return shop


def test_a_mean_shows_no_column_of_its_own_and_an_erased_customer_leaves_no_trace(lake, shop):
    lake.run(means := shop.query("SELECT customer, avg(cents) AS mean FROM orders GROUP BY customer"))
    shop.change(o1=("ann", 9), o4=("cyrilla", 2))
    lake.run(means)
    assert lake.iceberg(means).schema().column_names == ["customer", "mean"]
    assert lake.rows(means, "customer", "mean") == {("ann", 8.0): 1, ("bob", 1.0): 1, ("cyrilla", 2.0): 1}
    assert any("__memory" in path for path in lake.files_with("cyrilla"))

    lake.erase(shop.log, "customer = 'cyrilla'")
    assert lake.files_with("cyrilla") == []
    assert lake.verify(means).outcome == "right"


def test_a_sum_of_floats_is_right_after_a_huge_value_has_gone(lake, shop):
    sql = "SELECT customer, sum(if(cents = 99, 1e18, double(cents))) AS total FROM orders GROUP BY customer"
    lake.run(sums := shop.query(sql))
    for order in (("ann", 99), None):
        shop.change(o9=order)
        lake.run(sums)
    assert lake.rows(sums, "customer", "total") == {("ann", 12.0): 1, ("bob", 1.0): 1}


@pytest.mark.parametrize(
    "sql", ["SELECT id, customer, cents FROM orders", "SELECT customer, max(cents) AS cents FROM orders GROUP BY 1"]
)
def test_a_row_is_in_quarantine_for_as_long_as_it_breaks_an_expectation(lake, shop, sql):
    lake.run(table := shop.query(sql, expect={"is_large": "cents > 1"}))
    assert (lake.quarantine(table, "reason"), lake.rows(table, "customer")["bob"]) == ({"is_large": 1}, 0)
    shop.change(o3=("bob", 4))
    lake.run(table)
    assert (lake.quarantine(table, "reason"), lake.rows(table, "customer")["bob"]) == ({}, 1)


def test_a_reformatted_query_goes_on_and_one_with_a_new_version_is_rebuilt(lake, shop):
    lake.run(shop.query("SELECT customer, sum(cents) AS n FROM orders GROUP BY customer"))
    shop.change(o4=("bob", 2))
    lake.run(same := shop.query("select customer,  -- who\n sum(cents) as n from orders group by customer;"))
    assert lake.rows(same, "n") == {12: 1, 3: 1}
    assert lake.progress(same).operation == "advance"
    lake.run(raised := shop.query("SELECT customer, avg(cents) AS n FROM orders GROUP BY customer", version=2))
    shop.change(o5=("bob", 6))
    lake.run(raised)
    assert lake.rows(raised, "n") == {6.0: 1, 3.0: 1}


def test_changes_between_the_slices_of_a_first_build_are_neither_lost_nor_doubled(lake, shop):
    shop.change(**{f"o{id}": ("ann", id) for id in range(1, 30)})
    lake.run(shop.orders)
    lake.context.limits = Limits(tiny_bytes=0, slice_bytes=lake.store.load("shop.orders").size // 2)
    lake.step(table := shop.query("SELECT id, cents FROM orders"))
    assert 0 < lake.progress(table).buckets < 16
    shop.change(**{f"o{id}": ("ann", -id) if id % 2 else None for id in range(1, 30)})
    lake.run(table)
    assert lake.rows(table, "cents") == dict.fromkeys(range(-29, 0, 2), 1)


def test_rows_that_never_met_may_fail_a_batch_which_is_then_computed_whole(lake, shop, caplog):
    table = shop.query("SELECT a.id, 8 div (a.cents - b.cents) AS n FROM orders a JOIN orders b ON a.id + 1 = b.id")
    lake.run(table)
    shop.change(o1=("ann", 7), o2=("ann", 5))  # The new first order and the old second one have equal cents.
    with caplog.at_level(logging.WARNING):
        lake.run(table)
    assert "DIVIDE_BY_ZERO" in caplog.text
    assert lake.rows(table, "id", "n") == {(1, 4): 1, (2, 2): 1}


def test_an_unknown_column_fails_its_own_table_only(lake, shop):
    right, wrong = shop.query("SELECT id FROM orders"), shop.query("SELECT cent FROM orders", "shop.wrong")
    with pytest.raises(lh.LakehouseError, match=r"shop\.py:\d+, line 1 .*`cent`.*`cents`"):
        lake.run(wrong, right)
    assert lake.rows(right, "id").total() == 3


def test_a_text_that_spark_would_read_off_the_clock_fails_its_table(lake, shop):
    right = shop.query("SELECT id FROM orders WHERE customer != 'today'")
    with pytest.raises(lh.LakehouseError, match="'today' depends on the clock"):
        lake.run(right, shop.query("SELECT id FROM orders WHERE t > 'today'", "shop.wrong"))
    assert lake.rows(right, "id").total() == 3


def test_a_star_follows_a_new_column_of_an_external_table(lake):
    lake.context.limits = Limits(tiny_bytes=0)
    lake.sql("CREATE NAMESPACE lake.other")
    lake.sql("CREATE TABLE lake.other.t AS SELECT 1 AS a")
    lake.run(table := lh.query("q.t", "SELECT *, a + 1 AS next FROM t", inputs={"t": lh.external("other.t")}))
    lake.sql("ALTER TABLE lake.other.t ADD COLUMN b string")
    for a in (5, 6):
        lake.sql(f"INSERT INTO lake.other.t VALUES ({a}, 'x')")
        lake.run(table)
    assert lake.rows(table, "a", "next", "b") == {(1, 2, None): 1, (5, 6, "x"): 1, (6, 7, "x"): 1}


def test_a_query_that_keeps_an_event_time_has_partitions_a_watermark_and_backfills(lake):
    raw = events("clicks")
    lake.land("clicks", [row("1", at(1)), row("2", at(2)), row(None, at(2, 30))])

    def labelled(label):
        sql = f"SELECT id, t, '{label}' AS label FROM clicks"
        return lh.query("q.clicks", sql, inputs={"clicks": raw}, expect={"has_id": "id IS NOT NULL"})

    lake.run(labelled("old"))
    lake.run(table := labelled("new"))
    lake.backfill(table, hours(2, 3))
    assert [str(field.transform) for field in lake.iceberg(table).spec().fields] == ["hour"]
    assert lake.progress(table).watermark == at(2, 30)
    assert lake.rows(table, "id", "label") == {("1", "old"): 1, ("2", "new"): 1}
    assert lake.quarantine(table, "reason") == {"has_id": 1}


def test_a_folder_of_queries_runs_as_a_pipeline_and_in_a_unit_test(lake, shop, tmp_path):
    (folder := tmp_path / "models" / "shop").mkdir(parents=True)
    (folder / "best.sql").write_text("SELECT max(shop.totals.cents) AS cents FROM shop.totals")
    (folder / "totals.sql").write_text("SELECT customer, sum(orders.cents) AS cents FROM shop.orders GROUP BY ALL;\n")
    models = lh.queries(tmp_path / "models", tables=[shop.orders])
    lake.run(*models)
    shop.change(o2=None)
    lake.run(*models)
    assert lake.rows(models["shop.best"], "cents") == {5: 1}
    given = {"shop.orders": [{"customer": "x", "cents": 2}, {"customer": "x", "cents": 1}]}
    assert lh.testing.evaluate(models["shop.best"], given, lake.context.spark.session).collect()[0].cents == 3
