"""A query's totals are merged by key, also below a join. The expected rows are computed in Python."""

import logging
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from lakehouse.runtime.families.keyed import inputs
from lakehouse.storage.commits import fence
from tests.engine.test_queries import Shop

MEANS = "SELECT customer, avg(cents) AS mean, max(cents) AS most FROM orders GROUP BY customer"
SHARES = """
    SELECT o.id, t.cents AS of_customer
    FROM orders o JOIN (SELECT customer, sum(cents) AS cents FROM orders GROUP BY customer) t USING (customer)
    WHERE o.id < 3"""


class Orders(Shop):
    """It knows what the table of orders should have."""

    def __init__(self, lake, count, customers):
        super().__init__(lake)
        self.now = {}
        self.change(**{f"o{id}": (f"c{id % customers}", id) for id in range(count)})

    def change(self, **orders):
        super().change(**orders)
        self.now = {name: order for name, order in (self.now | orders).items() if order}

    def by_customer(self):
        found = defaultdict(list)
        for customer, cents in self.now.values():
            found[customer].append(cents)
        return found

    def means(self):
        return Counter((name, sum(cents) / len(cents), max(cents)) for name, cents in self.by_customer().items())


@pytest.fixture(autouse=True)
def debugging(caplog):
    caplog.set_level(logging.DEBUG, "lakehouse")


@pytest.fixture
def shop(lake, monkeypatch):
    lake.context.limits = Limits(tiny_bytes=0)
    monkeypatch.setattr("lakehouse.runtime.families.keyed.memory._FEW_GROUPS", 10)
    return Orders(lake, count=200, customers=50)


def means_in(lake, table):
    return lake.rows(table, "customer", "mean", "most")


def memory_of(table):
    return f"{table.name}__memory"


@pytest.mark.parametrize("fetched_rows", [1000, 0], ids=["written by the run", "written by Spark"])
def test_a_batch_writes_only_the_totals_of_the_groups_that_it_touches(lake, shop, fetched_rows, caplog):
    lake.context.limits = replace(lake.context.limits, fetched_rows=fetched_rows)
    lake.run(means := shop.query(MEANS))
    # A new group and a moved order; a greatest value that goes; a group that goes.
    for orders, groups in (
        ({"o900": ("new", 4), "o1": ("c2", 1)}, 3),
        ({"o199": None}, 1),
        ({"o900": None, "o3": ("c3", 0)}, 1),
    ):
        shop.change(**orders)
        lake.run(means)
        assert means_in(lake, means) == shop.means()
        assert lake.iceberg(memory_of(means)).current_snapshot().summary["added-records"] == str(groups)
        assert lake.iceberg(memory_of(means)).scan().to_arrow().num_rows == len(shop.by_customer())
    assert "computed in full" not in caplog.text


def test_an_erased_group_leaves_no_trace_in_totals_that_are_merged_by_key(lake, shop):
    shop.change(o900=("cyrilla", 2))
    lake.run(means := shop.query(MEANS))
    shop.change(o901=("cyrilla", 5))
    lake.run(means)
    assert any("__memory" in path for path in lake.files_with("cyrilla"))
    lake.erase(shop.log, "customer = 'cyrilla'")
    assert lake.files_with("cyrilla") == []
    assert means_in(lake, means).total() == 50


def test_totals_outlast_a_compaction_just_before_they_are_published_and_a_rollback(lake, shop, monkeypatch):
    lake.run(means := shop.query(MEANS))
    shop.change(o1=("c1", 70))
    lake.run(means)
    earlier, stage, compacted = lake.iceberg(means).current_snapshot().snapshot_id, fence.stage_edit, []

    def stage_and_compact(store, side, *given, **named):
        stage(store, side, *given, **named)
        compacted.append(lake.compact(side))

    with monkeypatch.context() as patch:
        patch.setattr(fence, "stage_edit", stage_and_compact)
        shop.change(o2=("c1", 80))
        lake.run(means)
    shop.change(o3=("c1", 90), o52=None)
    lake.run(means)
    assert (means_in(lake, means), len(compacted)) == (shop.means(), 1)

    lake.sql(f"CALL lake.system.rollback_to_snapshot('{means.name}', {earlier})")
    shop.change(o4=("c2", 1))
    lake.run(means)
    assert means_in(lake, means) == shop.means()


def test_the_first_groups_are_followed_without_reading_the_input_again(lake, shop, monkeypatch, caplog):
    monkeypatch.setattr("lakehouse.runtime.families.keyed.following.FEW_ROWS", 0)
    top = shop.query("SELECT customer, sum(cents) AS cents FROM orders GROUP BY 1 ORDER BY cents DESC LIMIT 3")
    lake.run(top)
    read = reads_of_input(monkeypatch)
    for orders in ({"o900": ("c0", 5000)}, {"o900": None, "o199": None}):
        shop.change(**orders)
        lake.run(shop.orders)
        read.clear()
        lake.run(top)
        sums = Counter({name: sum(cents) for name, cents in shop.by_customer().items()})
        assert (lake.rows(top, "customer", "cents"), read) == (Counter(sums.most_common(3)), [])
    assert "computed in full" not in caplog.text


def reads_of_input(monkeypatch):
    """Gives a list that gains a table's name whenever one of its snapshots is opened."""
    read, rows_at = [], inputs.rows_at
    monkeypatch.setattr(inputs, "rows_at", lambda *given: read.append(given[2].name) or rows_at(*given))
    return read


@pytest.mark.parametrize(("customers", "stored"), [(2, 2), (300, 0)], ids=["large groups", "small groups"])
def test_an_aggregate_below_a_join_is_stored_if_its_groups_are_large(lake, customers, stored, caplog):
    lake.context.limits = Limits(tiny_bytes=0)
    shop = Orders(lake, count=600, customers=customers)
    lake.run(shares := shop.query(SHARES))
    for orders in ({"o301": ("c1", 7)}, {"o300": None, "o2": ("c1", 3)}):
        shop.change(**orders)
        lake.run(shares)
        sums = {name: sum(cents) for name, cents in shop.by_customer().items()}
        assert lake.rows(shares, "id", "of_customer") == {(id, sums[shop.now[f"o{id}"][0]]): 1 for id in range(3)}
        assert lake.iceberg(memory_of(shares)).scan().to_arrow().num_rows == stored
    assert "computed in full" not in caplog.text


def test_a_query_that_is_computed_in_full_reads_stored_totals_in_place_of_their_rows(lake, monkeypatch):
    lake.context.limits = Limits(tiny_bytes=0)
    shop, read = Orders(lake, count=600, customers=3), reads_of_input(monkeypatch)
    sql = """WITH t AS (SELECT customer, sum(cents) AS cents FROM orders GROUP BY customer)
             SELECT name FROM names JOIN t USING (customer) WHERE cents = (SELECT max(cents) FROM t)"""
    lake.land("names", [{"customer": f"c{number}", "name": name} for number, name in enumerate("xyz")])
    names = lh.reference("shop.names", lh.Files("names"), schema="customer string, name string", key="customer")
    lake.run(best := lh.query("shop.best", sql, inputs={"orders": shop.orders, "names": names}))
    for orders, name in (({"o900": ("c0", 5000)}, "x"), ({"o900": ("c1", 5000)}, "y"), ({"o900": None}, "z")):
        shop.change(**orders)
        lake.run(shop.orders)
        read.clear()
        lake.run(best)
        assert lake.rows(best, "name") == {name: 1}
    assert read == ["shop.names"]


def test_a_tiny_query_stores_no_totals_until_it_has_grown(lake):
    shop = Orders(lake, count=20, customers=5)
    lake.run(means := shop.query(MEANS))
    assert lake.iceberg(memory_of(means)).scan().to_arrow().num_rows == 0
    lake.context.limits = Limits(tiny_bytes=0)
    for orders in ({"o1": ("c0", 9)}, {"o19": None}):
        shop.change(**orders)
        lake.run(means)
        assert means_in(lake, means) == shop.means()
    assert lake.iceberg(memory_of(means)).scan().to_arrow().num_rows == 5
