"""What Dagster learns without a run, and what other assets can wait for."""

import re
from datetime import timedelta
from functools import partial

import dagster as dg
import pyarrow as pa

import lakehouse as lh
from lakehouse.execution.context import Context
from lakehouse.operations.backfill import Backfill
from lakehouse.planning.ranges import Ranges
from tests.support.deployment import START, Deployment, hour, key
from tests.support.lake import events, row


def test_an_external_table_is_an_observed_asset_whose_lag_is_checked_without_a_run(lake, instance):
    def append(time):
        lake.iceberg(orders).append(pa.table({"t": [time]}))

    def sensed():
        events, deployment.sensed = deployment.sensed, []
        return {type(event): event for event in events}

    orders = lh.external("shop.orders", event_time="t", partition="hour", max_lag="4h")
    clean = lh.by_row("clean.orders", orders)(lambda rows: rows)
    deployment = Deployment(instance, [clean])
    node = deployment.defs.resolve_asset_graph().get(dg.AssetKey(["shop", "orders"]))
    assert (node.is_materializable, node.child_keys) == (False, {dg.AssetKey(["clean", "orders"])})

    lake.store.catalog.create_namespace("shop")
    lake.store.catalog.create_table("shop.orders", pa.schema({"t": pa.timestamp("us", "UTC")}))
    append(hour(0))
    assert deployment.asking() == {"snapshot"}
    first = sensed()
    assert first[dg.AssetObservation].metadata["dagster/row_count"].value == 1
    assert deployment.advance().success
    assert deployment.materialize([clean], 0, 0).success
    assert deployment.partitions(clean) == {key(0)}

    check = first[dg.AssetCheckEvaluation]
    assert (check.check_name, check.passed) == ("max_lag", False)
    assert re.match(r"shop.orders is [67]h.* behind, and its max_lag is 4h", check.description)
    assert deployment.asking() == set()
    assert dg.AssetObservation not in sensed()

    append(hour(5))
    assert deployment.asking() == {"snapshot"}
    assert sensed()[dg.AssetCheckEvaluation].passed


def test_a_downstream_asset_runs_once_a_partition_is_complete_and_again_after_a_backfill(lake, instance):
    clean = lh.by_row("clean.events", events("events"), max_lag=timedelta(days=1))(lambda rows: rows)
    deployment, cursor = Deployment(instance, [clean]), None
    hourly = dg.HourlyPartitionsDefinition(start_date=key(0))

    @dg.asset(deps=[dg.AssetKey(["clean", "events"])], partitions_def=hourly, automation_condition=lh.when_complete())
    def report(): ...

    def requested():
        nonlocal cursor
        defs = dg.Definitions([*deployment.assets, report], resources=deployment.resources)
        result = dg.evaluate_automation_conditions(defs, instance, cursor=cursor)
        cursor = result.cursor
        return result.get_requested_partitions(report.key)

    assert requested() == set()
    lake.land("events", [row("a", START), row("b", hour(2, 30))])
    deployment.advance()
    assert requested() == {key(0), key(1)}
    assert requested() == set()

    lake.context.code = deployment.code
    Backfill(lake.context, [clean], Ranges.between(hour(1), hour(3))).request()
    lake.land("events", [row("c", hour(3))])
    lake.run(clean.upstream[0])
    assert requested() == set()
    deployment.advance()
    assert requested() == {key(2)}
    deployment.materialize([clean], 0, 0)
    assert requested() == {key(0)}


def test_a_file_that_changes_after_it_was_read_fails_a_check_though_no_run_starts(lake):
    table = events("events")
    lake.land("events", [row("a", hour(0))], "log.jsonl")
    with dg.instance_for_test() as instance:
        deployment = Deployment(instance, [table])
        deployment.advance()
        lake.land("events", [row("b", hour(0))], "log.jsonl")
        assert deployment.asking() == deployment.asking() == set()
    (check,) = deployment.sensed
    assert (check.check_name, check.passed) == ("read_files_unchanged", False)
    assert "log.jsonl" in check.description


def test_max_lag_passes_from_the_start_and_all_through_a_window_and_a_failure_keeps_up_with_the_clock(
    lake, instance, monkeypatch
):
    def checks_at(time):
        monkeypatch.setattr("lakehouse.orchestration.sensors.Context", partial(Context, clock=lambda: time))
        deployment.tick("snapshot")
        results = (deployment.check(table, "max_lag") for table in (hourly, copy))
        return [result.passed or result.description.partition(",")[0] for result in results]

    metrics = {"n": lh.count(events("events"))}
    hourly = lh.aggregate("features.hourly", window="1h", metrics=metrics, max_lag="10m")
    copy = lh.by_row("features.copy", hourly, max_lag="10m")(lambda rows: rows)
    deployment = Deployment(instance, [copy])
    assert checks_at(hour(0)) == checks_at(hour(0, 9)) == [True, True]
    assert checks_at(hour(0, 11))[0] == "features.hourly has no watermark yet"

    for minute in (20, 58):
        lake.land("events", [row("a", hour(0, minute))])
        lake.run(copy)
        assert lake.progress(copy).watermark == hour(0)
        assert checks_at(hour(0, minute + 1)) == [True, True]
    assert checks_at(hour(1, 9)) == ["features.hourly is 11m behind", "features.copy is 11m behind"]
    assert checks_at(hour(2, 3))[0] == "features.hourly is 1h 5m behind"
    deployment.sensed.clear()
    checks_at(hour(2, 3) + timedelta(seconds=59))
    assert deployment.sensed == []
