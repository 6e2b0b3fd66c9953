"""The manual's examples run as they are printed, through several batches."""

import re
from decimal import Decimal

import pytest
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from tests.support.command import ROOT
from tests.support.lake import at, events
from tests.support.manual import blocks, example, follow_flights_through_the_readme

# The first table that each whole example names. Those of the tutorial and of serving need more than a Spark.
TESTED = {
    "README.md": {"raw.shown"},
    "docs/changing-data.md": {"raw.orders", "shop.prices", "sinks.orders"},
    "docs/debezium.md": {"raw.orders", "shop.orders"},
    "docs/features.md": {"cleaned.clicks", "features.steps", "stats.hourly"},
    "docs/mirrors.md": {"seeds.regions"},
    "docs/queries.md": {"shop.revenue", "staging.paid", "shop.recent", "shop.by_manager"},
    "docs/tables.md": {"shop.totals"},
    "docs/tutorial.md": {"features.audience"},
}


def run_example(page, naming, **given):
    names = {"lh": lh, "DataFrame": DataFrame, "F": F, **given}
    lines = (line for line in example(page, naming).splitlines() if not re.match(r"lh\.\w+\(name,", line))
    exec("\n".join(lines), names)
    return names


@pytest.fixture
def lake(lake):
    """Even a few rows are followed incrementally."""
    lake.context.limits = Limits(tiny_bytes=0)
    return lake


def test_no_example_that_declares_a_table_lacks_a_test():
    found = {}
    for page in ("README.md", *(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))):
        whole = (block for block in blocks(page) if ", ...," not in block)
        declared = (re.search(r'lh\.\w+\(\s*"(\w+\.\w+)"', block) for block in whole)
        if names := {match[1] for match in declared if match}:
            found[page] = names
    assert found == TESTED


def test_the_readmes_pipeline_stays_right_through_ten_batches_of_real_flights(lake, tmp_path):
    follow_flights_through_the_readme(lake, tmp_path)


def test_the_queries_for_revenue_and_totals(lake, tmp_path):
    schema = "id long, order_id long, customer_id long, total long, cents long, placed_at timestamp"
    orders = lh.source("shop.orders", lh.Files("orders"), schema=schema, event_time="placed_at")
    customers = lh.reference("shop.customers", lh.Files("customers"), schema="id long, country string", key="id")
    revenue = run_example("docs/queries.md", "shop.revenue", orders=orders, customers=customers)["revenue"]
    totals = run_example("docs/tables.md", "shop.totals", items=orders)["totals"]
    (tmp_path / "models/files").mkdir(parents=True)
    (tmp_path / "models/files/revenue.sql").write_text(blocks("docs/queries.md", "sql")[0])
    (by_day,) = lh.queries(str(tmp_path / "models"), tables=[orders])
    for number, country in enumerate(("DE", "FR", "DE"), 1):
        order = {"id": number, "order_id": 7, "customer_id": 1, "total": number, "cents": 100, "placed_at": at(number)}
        lake.land("orders", [order])
        lake.land("customers", [{"id": 1, "country": country}])
        lake.run(revenue, totals, by_day, complete=True)
        so_far = sum(range(number + 1))
        assert lake.rows(revenue, "country", "day", "revenue") == {(country, at(0), so_far): 1}
        assert lake.rows(by_day, "day", "revenue") == {(at(0), so_far): 1}
        assert lake.rows(totals, "order_id", "cents") == {(7, 100 * number): 1}


def test_pandas_polars_and_duckdb_read_changed_rows_and_two_tables_are_pinned(lake):
    log = events("orders", "id long, total long, t timestamp")
    orders = lh.latest("shop.orders", log, key="id")
    revenue = lh.query("shop.revenue", "SELECT sum(total) AS total FROM o", inputs={"o": orders})
    for number, totals in enumerate([{1: 5, 2: 20, 3: 30}, {2: 21}]):
        lake.land("orders", [{"id": id_, "total": total, "t": at(number)} for id_, total in totals.items()])
        lake.run(orders if number else revenue)
    page = run_example("docs/reading.md", "shop.orders")
    assert sorted(page["in_pandas"]["total"]) == sorted(page["in_polars"]["total"]) == [21, 30]
    assert page["in_duckdb"].fetchall() == [(51,)]
    page = run_example("docs/reading.md", "shop.revenue", orders=orders, revenue=revenue)
    assert list(page["rows"]["total"]) == [55]
    assert page["pinned_orders"].read(lake.context.spark.session).groupBy().sum("total").first()[0] == 55


def test_the_example_of_mirrors(lake):
    page = run_example("docs/mirrors.md", "seeds.regions")
    lake.land("regions", "Region;Manager\nnorth;m1\n", "regions.csv")
    for day, plan in enumerate(["basic", "pro"], 1):
        lake.land("plans", [{"id": 1, "plan": plan}], f"plans-2026-03-0{day}.jsonl")
    lake.run(page["regions"], page["versions"])
    assert lake.rows(page["regions"], "region", "manager") == {("north", "m1"): 1}
    assert {(plan, time.day) for plan, time in lake.rows(page["versions"], "plan", "valid_from")} == {
        ("basic", 1),
        ("pro", 2),
    }


def test_the_examples_of_a_view_the_clock_a_function_and_checks(lake):
    schema = "id long, customer_id long, region string, state string, total long, refund long, placed_at timestamp"
    orders = lh.source("shop.orders", lh.Files("orders"), schema=schema, event_time="placed_at")
    customers = lh.reference("shop.customers", lh.Files("customers"), schema="id long", key="id")
    regions = lh.query("shop.regions", "SELECT 'north' AS region, 'm1' AS manager")
    page = run_example("docs/queries.md", "staging.paid", orders=orders)
    recent = run_example("docs/queries.md", "shop.recent", orders=orders)["recent"]
    by_manager = run_example("docs/queries.md", "shop.by_manager", paid=page["paid"], regions=regions)["by_manager"]
    checks = run_example("docs/checks.md", "no_refund_over_total", orders=orders, customers=customers)["checks"]
    lake.land("customers", [{"id": 1}])
    for number, (id_, state, failures) in enumerate(
        [(7, "paid", [0, 0, 0]), (8, "open", [0, 1, 0]), (7, "paid", [1, 2, 1])]
    ):
        order = {"id": id_, "customer_id": 1 + number, "region": "north", "state": state, "total": 1, "refund": number}
        lake.land("orders", [order | {"placed_at": at(24 * 20 * number)}])
        lake.context.given_time = at(24 * 20 * number)
        lake.run(page["paid_total"], recent, by_manager, *checks)
        assert [len(lake.iceberg(check).scan().to_arrow()) for check in checks] == failures
        assert lake.rows(page["paid_total"], "total") == lake.rows(by_manager, "total") == {1 + number // 2: 1}
        assert lake.rows(recent, "refund") == dict.fromkeys(range(max(0, number - 1), number + 1), 1)


def test_the_examples_of_changing_data(lake, monkeypatch):
    monkeypatch.setattr(lh, "Kafka", lambda *_, **__: lh.Files("orders"))
    lake.context.clock = lambda: at(9)
    page = run_example("docs/changing-data.md", "raw.orders", brokers=None)
    sink = run_example("docs/changing-data.md", "sinks.orders", orders=page["orders"])["publish"]
    price_log = events("prices", "sku string, cents int, version int, op string, t timestamp")
    prices = run_example("docs/changing-data.md", "shop.prices", price_log=price_log)["prices"]
    steps = [("c", 1, "12.50", {Decimal("12.50"): 1}), ("u", 2, "3.25", {Decimal("3.25"): 1}), ("d", 2, "3.25", {})]
    for number, (op, customer, total, revenue) in enumerate(steps, 1):
        order = {"id": 1, "customer_id": customer, "total": total, "placed_at": at(0)}
        source = {"connector": "postgresql", "lsn": number, "ts_ms": int(at(number).timestamp() * 1000)}
        lake.land("orders", [{"op": op, "before" if op == "d" else "after": order, "source": source}])
        lake.land("prices", [{"sku": "a", "cents": number, "version": number, "op": op.upper(), "t": at(number)}])
        lake.run(page["publish"], page["versions"], sink, prices)
        assert lake.rows(page["daily"], "revenue") == revenue
        assert lake.rows(prices, "cents") == ({} if op == "d" else {number: 1})
    versions = lake.rows(page["versions"], "customer_id", "valid_from", "valid_to")
    assert versions == {(1, at(1), at(2)): 1, (2, at(2), at(3)): 1}


def test_a_filter_after_latest_loses_the_orders_that_close(lake, monkeypatch):
    monkeypatch.setattr(lh, "Kafka", lambda *_, **__: lh.Files("orders"))
    declared = example("docs/debezium.md", "raw.orders").replace("id long,", "id long, status string,")
    page = run_example("docs/debezium.md", "shop.orders", changes=eval(declared, {"lh": lh, "brokers": None}))
    for lsn, (id_, status, expected) in enumerate([(1, "open", {1}), (2, "open", {1, 2}), (1, "closed", {2})], 1):
        after, source = {"id": id_, "status": status}, {"connector": "postgresql", "lsn": lsn, "ts_ms": 1000 * lsn}
        lake.land("orders", [{"op": "c" if status == "open" else "u", "after": after, "source": source}])
        lake.run(page["open_orders"])
        assert set(lake.rows("shop.open_orders", "id")) == expected


def test_hours_roll_up_to_days(lake):
    views = events("views", "page string, user_id string, ms int, t timestamp")
    daily = run_example("docs/features.md", "stats.hourly", views=views)["daily"]
    batches = [("a", 10, 0), ("b", 20, 0), ("a", 60, 1)]
    for (user, ms, hour), expected in zip(batches, [(1, 1, 10, 10), (2, 2, 20, 15), (3, 2, 60, 30)], strict=True):
        lake.land("views", [{"page": "home", "user_id": user, "ms": ms, "t": at(hour)}])
        lake.run(daily)
        assert lake.rows(daily, "views", "users", "p99", "ms") == {expected: 1}
