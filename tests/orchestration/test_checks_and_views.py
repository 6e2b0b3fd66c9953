"""Views, checks on whole tables, the clock and the descriptions of columns, as Dagster has them."""

import time

import dagster as dg

import lakehouse as lh
from tests.support.deployment import Deployment, hour
from tests.support.lake import events, row


def test_a_view_is_an_asset_and_a_check_on_a_whole_table_is_an_asset_check(lake, instance):
    orders = events("orders", columns={"id": "The order."})
    view = lh.view("staging.orders", "SELECT id FROM o", inputs={"o": orders})
    total = lh.query("shop.total", "SELECT count(*) AS n FROM v", inputs={"v": view})
    broken = lh.check("broken", total, "SELECT nothing FROM t", inputs={"t": total})
    deployment = Deployment(instance, [total, lh.unique(orders, "id"), lh.unique(view, "id")])
    graph = deployment.defs.resolve_asset_graph()
    parents = {
        key.to_user_string(): {p.to_user_string() for p in graph.get(key).parent_keys}
        for key in graph.get_all_asset_keys()
    }
    assert parents == {"raw/orders": set(), "staging/orders": {"raw/orders"}, "shop/total": {"staging/orders"}}

    def shown():
        return [deployment.shown(subject, "unique_id") for subject in (orders, view)]

    lake.land("orders", [row("1", hour(0))])
    assert deployment.advance().success
    assert shown() == ["SUCCEEDED"] * 2
    assert deployment.page(orders)["dagster/column_schema"].columns[0].description == "The order."
    lake.land("orders", [row("2", hour(1))])
    assert deployment.advance().success
    assert shown() == ["SUCCEEDED"] * 2

    lake.land("orders", [row("1", hour(2))])
    lake.run(*deployment.pipeline.tables)  # without Dagster, whose sensor then reports it
    deployment.tick("snapshot")
    assert shown() == ["FAILED"] * 2
    assert "lakehouse check raw.orders" in deployment.check(orders, "unique_id").description

    lake.erase(orders, "id = '1'")
    selection = dg.AssetSelection.checks(dg.AssetCheckKey(dg.AssetKey(["raw", "orders"]), "unique_id"))
    assert dg.materialize(
        deployment.assets, selection=selection, instance=instance, resources=deployment.resources
    ).success
    assert deployment.shown(orders, "unique_id") == "SUCCEEDED"

    deployment = Deployment(instance, [broken])
    assert not deployment.advance().success
    assert "nothing" in deployment.check(total, "broken").description
    assert deployment.shown(total, "last_batch_succeeded") == "SUCCEEDED"


def test_a_tick_makes_the_sensor_ask_for_a_run_with_nothing_landing(lake, instance):
    clock = lh.query("cal.clock", "SELECT unix_timestamp() AS second", tick="1s")
    today = lh.query("cal.today", "SELECT current_date AS day")
    ticking, resting = Deployment(instance, [clock]), Deployment(instance, [today])
    assert ticking.advance().success
    assert resting.advance().success
    time.sleep(1)
    assert (ticking.asking(), resting.asking()) == ({"snapshot"}, set())
    assert "at midnight UTC" in resting.page(today)["the clock"]
