from base64 import b64decode

import dagster as dg
import pytest

import lakehouse as lh
from tests.compatibility.release_f454e70.program import definitions as shop
from tests.compatibility.release_f454e70.program import deployment, visits
from tests.support.lake import at, row

HOURLY, DAILY = "0 * * * *", "0 0 * * *"


@pytest.mark.parametrize(
    ("table", "name", "key", "partitions", "version"),
    [
        (shop.orders, "raw.orders", "orders", HOURLY, "2"),
        (shop.products, "raw.products", "products", None, "2"),
        (shop.payments, "bank.payments", "payments", None, None),
        (shop.clean, "clean.orders", "clean", HOURLY, "2"),
        (shop.paid, "sales.paid", "paid", DAILY, "2"),
        (shop.daily, "sales.daily", "daily", DAILY, "2"),
        (shop.nearby, "sales.nearby", "nearby", DAILY, "2"),
        (shop.taxed, "sales.taxed", "taxed", None, "2"),
    ],
)
def test_an_asset_is_as_its_table_declares(table, name, key, partitions, version):
    assert isinstance(table, lh.Table)
    assert (table.name, dg.AssetKey(table.asset_key)) == (name, dg.AssetKey(["shop", key]))
    asset = shop.defs.resolve_asset_graph().get(dg.AssetKey(["shop", key]))
    assert (asset.description, asset.group_name, asset.owners) == ("Of the shop.", "shop", ["team:shop"])
    assert (asset.tags["tier"], asset.code_version) == ("gold", version)
    assert (asset.partitions_def and asset.partitions_def.cron_schedule) == partitions


def test_checks_jobs_sensors_and_the_schedule_keep_the_names_that_dagster_stores():
    checks = {key.name for key in shop.defs.resolve_asset_graph().asset_check_keys}
    assert checks >= {"last_batch_succeeded", "no_rows_quarantined", "read_files_unchanged", "max_lag"}
    assert checks >= {"paid", "labelled", "listed", "noted", "named"}
    jobs = {job.name for job in shop.defs.resolve_all_job_defs()}
    assert jobs >= {"lakehouse_advance", "lakehouse_rebuild", "lakehouse_maintain"}
    assert {sensor.name for sensor in shop.defs.sensors} >= {"lakehouse_landing_sensor", "lakehouse_snapshot_sensor"}
    assert shop.defs.resolve_schedule_def("lakehouse_maintenance").cron_schedule == "17 3 * * *"
    assert shop.defs.resources["global_watermark"].max_drift is None


def test_the_factories_take_their_pipeline_by_position():
    pipeline = lh.Pipeline([visits.clean], start="2026-03-01")
    job = lh.build_advance_job(pipeline)
    built = [lh.build_landing_sensor(pipeline, job), lh.build_snapshot_sensor(pipeline, job)]
    assert {sensor.job_name for sensor in built} == {"lakehouse_advance"}
    assert lh.build_maintenance_schedule(pipeline).job_name == "lakehouse_maintain"
    specs = {spec.key.to_user_string(): spec for asset in lh.build_assets(pipeline) for spec in asset.specs}
    clean = specs["clean/visits"]
    assert (clean.group_name, clean.description) == ("clean", "Visits, with their ids tidied.")
    assert clean.partitions_def.start == at(0)


def test_an_external_table_that_an_own_asset_writes_gets_no_other_asset():
    @dg.asset(key=["own", "orders"])
    def orders(): ...

    copy = lh.by_row("a.copy", lh.external("a.orders", event_time="t", asset_key=orders))("SELECT * FROM rows")
    (asset,) = lh.build_assets(lh.Pipeline([copy], start="2026-03-01"))
    assert asset.dependency_keys == {orders.key}


def test_a_chart_is_an_image_with_its_labels():
    markdown = lh.chart(points=[("Monday", 1), ("Friday", 2.5)]).value
    image = b64decode(markdown.partition("base64,")[2].rstrip(")")).decode()
    assert all(text in image for text in ("<svg", "Monday", "Friday", "2.5"))


def test_a_wrong_declaration_raises_the_public_error():
    with pytest.raises(lh.LakehouseError, match="nameless"):
        lh.external("nameless")


def test_the_sensors_start_jobs_that_build_tables_which_own_assets_wait_for_and_read(lake, spark):
    def asked_by(sensor):
        with dg.build_sensor_context(instance=instance, definitions=defs, resources={"lake": lh.Lake()}) as context:
            return [request.job_name for request in defs.resolve_sensor_def(sensor).evaluate_tick(context).run_requests]

    def execute(job, **settings):
        return defs.resolve_job_def(job).execute_in_process(instance=instance, **settings)

    defs = deployment.build()
    assert lh.Lake().pin(table=visits.clean) is None
    lake.land("visits", [row("a", at(0)), row("b", at(1)), row("c", at(1, 30)), row("d", at(2, 40))])
    with dg.instance_for_test() as instance:
        assert asked_by("site_landing_sensor") == ["site_advance"]
        execute("site_advance")
        assert "site_rebuild" in asked_by("site_snapshot_sensor")
        assert execute("site_rebuild").dagster_run.tags["pool"] == "large"
        assert lake.rows("clean.visits", "id") == dict.fromkeys("abcd", 1)

        due = dg.evaluate_automation_conditions(defs, instance).get_requested_partitions(dg.AssetKey("report"))
        assert due == {"2026-03-01-00:00", "2026-03-01-01:00"}  # the watermark is 02:10
        (report,) = execute("reports", partition_key="2026-03-01-01:00").asset_materializations_for_node("report")
        assert report.metadata["visits"].value == 2

        assert defs.resolve_schedule_def("site_maintenance").cron_schedule == "5 4 * * *"
        last = execute("reports", partition_key="2026-03-01-00:00")
        execute("site_maintain")
        assert instance.get_run_ids(dg.RunsFilter(job_name="reports")) == [last.run_id]

    pinned = lh.Lake().pin(table=visits.clean)
    assert isinstance(pinned, lh.Pinned)
    assert pinned.snapshot_id == lake.iceberg("clean.visits").current_snapshot().snapshot_id
    assert (pinned.is_complete(start=at(0), end=at(2)), pinned.is_complete(at(2), at(3))) == (True, False)
    assert list(pinned.complete_partitions()) == [(at(0), at(1)), (at(1), at(2))]
    assert list(pinned.complete_partitions(since=at(1))) == [(at(1), at(2))]
    assert [row.id for row in pinned.read(spark=spark, start=at(1), end=at(1, 30)).collect()] == ["b"]
    assert lh.Lake().attach(spark=spark).table("clean.visits").count() == 4
