"""Checks on whole tables."""

from datetime import timedelta

import lakehouse as lh
from lakehouse.operations.explain import explain
from lakehouse.operations.status import statuses
from tests.support.lake import at, events, row


def warnings(lake):
    return [warning for status in statuses(lake.context) for warning in status.warnings]


def test_a_copy_that_lands_a_day_later_fails_unique_until_it_is_deleted(lake, is_tiny):
    orders = events("orders")
    unique = lh.unique(orders, "id")
    lake.land("orders", [row("1", at(1)), row("2", at(1)), row(None, at(1)), row(None, at(1))])
    lake.run(unique)
    assert (lake.rows(unique, "id"), warnings(lake)) == ({}, [])
    lake.land("orders", [row("1", at(25), "copy")])
    lake.run(unique)
    assert lake.rows(unique, "id", "_copies") == {("1", 2): 1}
    assert warnings(lake) == ["raw.orders has 1 failure of unique_id. To see them: lakehouse check raw.orders"]
    lake.erase(orders, "key = 'copy'")
    assert (lake.rows(unique, "id"), warnings(lake)) == ({}, [])
    assert explain(lake.view(unique), unique).incremental


def test_references_and_a_check_of_a_view_follow_both_tables_and_an_edit_just_starts_anew(lake, is_tiny):
    orders = events("orders")
    customers = lh.latest("now.customers", events("customers"), key="id", deleted_when="key = 'gone'")
    view = lh.view("v.orders", "SELECT id, key FROM orders", inputs={"orders": orders})
    known = lh.references(view, "key", customers, "id")

    def rule(id):
        return lh.check("no_such_id", view, f"SELECT * FROM o WHERE id = '{id}'", inputs={"o": view})

    lake.land("orders", [row("1", at(1), "a"), row("2", at(1), "b"), row("3", at(1), "b"), row("4", at(1), None)])
    lake.land("customers", [row("a", at(1))])
    lake.run(known, rule(1))
    assert lake.rows(known, "key", "_referring") == {("b", 2): 1}
    lake.land("customers", [row("a", at(2), "gone"), row("b", at(2))])
    lake.run(known, edited := rule(2))
    assert (lake.rows(known, "key"), lake.rows(edited, "id")) == ({"a": 1}, {"2": 1})
    assert explain(lake.view(known), known).incremental


def test_a_check_holds_no_retention_back_and_forgets_what_that_deletes(lake):
    orders = events("orders", retention="2d")
    unique = lh.unique(orders, "id")
    lake.land("orders", [row("1", at(1)), row("1", at(70))])
    lake.context.clock = lambda: at(71)
    lake.run(unique)
    lake.maintain()
    lake.context.clock = lambda: at(71) + timedelta(hours=1)
    lake.run(unique)
    assert (lake.rows(orders, "t"), lake.rows(unique, "id")) == ({at(70): 1}, {})
