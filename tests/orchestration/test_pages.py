"""What an asset's pages say is true."""

from datetime import UTC, datetime

import dagster as dg
import pytest

import lakehouse as lh
from lakehouse.operations.backfill import Backfill
from lakehouse.planning.ranges import Ranges
from tests.support.demo import eventually
from tests.support.deployment import Deployment, hour, key
from tests.support.lake import events, row

raw = events("events")
clean = lh.by_row("clean.events", raw, expect={"has_key": "key IS NOT NULL", "sane": lh.fail("id != 'poison'")})(
    lambda rows: rows
)
hourly = lh.aggregate(
    "features.hourly", key="key", window="1h", metrics={"n": lh.count(clean)}, derive={"third": "n / 3"}, max_lag="1h"
)
SUCCEEDS = "last_batch_succeeded"


@pytest.fixture
def deployment(lake, instance):
    return Deployment(instance, [hourly])


def test_a_quarantined_row_stays_on_the_asset_in_the_checks_history_and_in_the_log_after_a_clean_batch(lake, instance):
    deployment, name = Deployment(instance, [raw]), "![x](y) <b>.jsonl"
    with deployment.live():
        lake.land("events", [row("a", hour(0)), *(row("early", None) for _ in range(9))])
        eventually(lambda: deployment.shown(raw, "no_rows_quarantined") == "FAILED", 60, pause=0.2)
        lake.land("events", [row("b", "noon")], name)
        eventually(lambda: deployment.check(raw, "no_rows_quarantined").description.startswith("1 row"), 60, pause=0.2)
        lake.land("events", [row("c", hour(0))])
        eventually(lambda: deployment.shown(raw, "no_rows_quarantined") == "SUCCEEDED", 60, pause=0.2)

    newest, older = (record.data for record in deployment.page(raw)["recently quarantined"].records)
    assert name in newest["origin"]
    assert newest["reason"].startswith("t is not a readable timestamp")
    assert (newest["line"], older["line"]) == ("1", "2, 3, 4, 5, 6, 7, 8, 9, 10")
    assert deployment.page(raw)["to see the quarantine"] == "lakehouse quarantine raw.events --samples 10"
    assert any(name in line and newest["reason"] in line for line in deployment.log())
    check = dg.AssetCheckKey(dg.AssetKey(["raw", "events"]), "no_rows_quarantined")
    history = instance.event_log_storage.get_asset_check_execution_history(check, 10)
    assert [each.evaluation.passed for each in history] == [True, False, False]


def test_checks_show_the_live_runs_results_after_a_backfill_beside_it(lake, deployment):
    def shown():
        return [deployment.shown(clean, name) for name in (SUCCEEDS, "no_rows_quarantined", "has_key", "sane")]

    lake.land("events", [row("a", hour(0)), row("b", hour(1, 1))])
    with deployment.live():
        eventually(lambda: key(1) in deployment.partitions(hourly), 60, pause=0.2)
        assert deployment.materialize([clean], 0, 0).success
        eventually(lambda: shown() == ["SUCCEEDED"] * 4, 20, pause=0.2)
        lake.land("events", [row("c", hour(1, 2), None)])
        eventually(lambda: shown() == ["SUCCEEDED", "FAILED", "FAILED", "SUCCEEDED"], 60, pause=0.2)


def test_checks_of_sensors_and_of_a_run_that_died_stay_visible(lake, deployment, instance):
    lake.land("events", [row("a", hour(0))])
    deployment.advance()
    deployment.asking()
    with deployment.live():
        lake.land("events", [row("b", hour(0, 1))])
        eventually(lambda: deployment.page(hourly).get("n") == 2, 60, pause=0.2)
        eventually(lambda: deployment.shown(hourly, "max_lag") == "FAILED", 20, pause=0.2)
        assert deployment.shown(raw, "read_files_unchanged") == "SUCCEEDED"

    instance.report_run_failed(instance.create_run_for_job(deployment.defs.resolve_implicit_global_asset_job_def()))
    assert deployment.shown(clean, "has_key") == "EXECUTION_FAILED"
    deployment.asking()
    assert deployment.shown(clean, "has_key") == "SUCCEEDED"


def test_a_step_whose_slice_the_live_run_took_does_not_pass_the_checks(lake, deployment, instance):
    lake.land("events", [row("a", hour(0), None), row("b", hour(0)), row("c", hour(1, 1))])
    deployment.advance()
    lake.context.code = deployment.code
    Backfill(lake.context, [clean], Ranges.between(hour(0), hour(1)), launch="whole").request()
    deployment.advance()

    run = deployment.materialize([clean], 0, 0, {"dagster/backfill": "whole"})
    assert run.success
    assert run.run_id not in {snapshot.summary["dagster.run-id"] for snapshot in lake.iceberg(clean).snapshots()}
    evaluated = {e.check_name for e in run.get_asset_check_evaluations() if e.asset_key.path[0] == "clean"}
    assert evaluated == {SUCCEEDS}
    assert deployment.shown(clean, "has_key") == "FAILED"


def test_a_failed_table_is_red_and_named_downstream_until_it_works_again(lake, deployment):
    lake.land("events", [row("a", hour(0))])
    deployment.advance()
    lake.land("events", [row("poison", hour(0, 1))])
    with deployment.live():
        eventually(lambda: deployment.failed_partitions(hourly), 60, pause=0.2)
        assert deployment.failed_partitions(clean) == {f"{datetime.now(UTC):%Y-%m-%d-%H:00}"}
    assert deployment.failed_partitions(raw) == set()
    assert deployment.page(hourly).items() >= {"waits for": "a fix of clean.events", "n": 1}.items()
    assert deployment.page(clean)["watermark held by"] == "its failure"
    assert deployment.shown(clean, SUCCEEDS) == deployment.shown(hourly, SUCCEEDS) == "FAILED"
    assert "clean.events" in deployment.check(hourly, SUCCEEDS).description

    lake.sql("DELETE FROM lake.raw.events WHERE id = 'poison'")
    lake.run(hourly)  # outside Dagster, so that no step is left for its next run
    assert deployment.asking() == {"snapshot"}
    assert deployment.advance().success
    assert deployment.failed_partitions(clean) == deployment.failed_partitions(hourly) == set()
    assert deployment.shown(clean, SUCCEEDS) == deployment.shown(hourly, SUCCEEDS) == "SUCCEEDED"
    assert deployment.page(hourly)["waits for"] == "new rows in raw.events"
    assert deployment.asking() == set()


def test_a_table_without_partitions_is_red_below_a_failed_one(lake, instance):
    deployment = Deployment(instance, [lh.query("m.total", "SELECT count(*) AS n FROM e", inputs={"e": clean})])
    lake.land("events", [row("a", hour(0))])
    deployment.advance()
    lake.land("events", [row("poison", hour(0, 1))])
    with deployment.live():
        eventually(lambda: deployment.failed_partitions(clean), 60, pause=0.2)
    # The catalog shows an asset as failed if the last run that planned it failed after its last materialization.
    (record,) = instance.get_asset_records([dg.AssetKey(["m", "total"])])
    planned = instance.get_latest_planned_materialization_info(record.asset_entry.asset_key)
    failed = instance.get_run_record_by_id(planned.run_id)
    assert failed.dagster_run.status == dg.DagsterRunStatus.FAILURE
    assert "warning" in (last := record.asset_entry.last_materialization).asset_materialization.metadata
    assert last.timestamp < failed.end_time


def test_finished_partitions_have_nothing_pending_and_the_headline_comes_first_and_rounded(lake, deployment):
    deployment.resources["global_watermark"] = lh.GlobalWatermark(slice_mb=0, parallel_slices=1)
    lake.land("events", [row(str(number), hour(number, 1)) for number in range(3)])
    with deployment.live():
        eventually(lambda: key(2) in deployment.partitions(hourly), 60, pause=0.2)
    for table in (clean, hourly):
        shown = [deployment.metadata(table, key(number)) for number in range(3)]
        assert [(each["pending"], each.get("progress")) for each in shown] == [("nothing", None)] * 3
    assert next(iter(deployment.page(hourly).items())) == ("third", 0.3333)
    assert any(line.startswith("clean.events: rebuilt") and "; 2 partitions to go" in line for line in deployment.log())


def test_a_watermark_that_trails_by_design_is_explained(lake, instance):
    later = lh.by_time("clean.later", inputs={"rows": raw}, after="2h", event_time="t")("SELECT id, t FROM rows")
    deployment = Deployment(instance, [copy := lh.by_row("clean.copy", later)(lambda rows: rows)])
    lake.land("events", [row("a", hour(0)), row("b", hour(4))])
    deployment.advance()
    assert "clean.later waits up to 2h for later rows" in deployment.page(copy)["watermark explained"]


def test_each_broken_line_has_its_number_and_no_value_reaches_dagster(lake, instance):
    deployment = Deployment(instance, [table := events("nested", "t timestamp, tags array<int>")])
    broken = [{"t": hour(0), "tags": [f"secret{number}"]} for number in range(7)]
    lake.land("nested", [{"t": hour(0)}, "", *broken, '{"t": "secret'])
    deployment.advance()
    entries = [record.data for record in deployment.page(table)["recently quarantined"].records]
    assert sorted(int(entry["line"]) for entry in entries) == list(range(3, 11))
    assert sum(entry["reason"].startswith("tags") for entry in entries) == 7
    assert "secret0" in str(lake.quarantine(table, "reason"))
    assert "secret" not in str([instance.all_logs(run) for run in instance.get_run_ids()])


def test_a_querys_page_has_its_sql_its_origins_and_what_it_read_and_an_edit_is_materialized(lake, instance):
    def deployed(measure):
        sql = f"SELECT date_trunc('HOUR', t) AS hour, {measure} AS ids FROM v GROUP BY 1"
        view = lh.view("v.named", "SELECT concat(id, key) AS name, * FROM e", inputs={"e": raw})
        query = lh.query("m.hourly", sql, inputs={"v": view}, description="By hour.", columns={"ids": "How many."})
        return Deployment(instance, [query, total]), query

    total = lh.query("m.total", "SELECT count(*) AS n FROM e", inputs={"e": raw})
    lake.land("events", [row("a", hour(0)), row("a", hour(0, 1)), row("b", hour(1))])
    deployment, query = deployed("count(name)")
    deployment.advance()
    declared, other = (deployment.defs.resolve_asset_graph().get(dg.AssetKey(["m", n])) for n in ("hourly", "total"))
    assert (declared.description, other.description) == ("By hour.", "An lh.query over raw.events.")
    shown = "SELECT date_trunc('HOUR', t) AS hour, count(name) AS ids\n  FROM v GROUP BY 1"
    assert declared.metadata["SQL"].value == f"```sql\n{shown}\n```"
    assert declared.metadata["to see its rows"] == 'lakehouse sql "SELECT * FROM m.hourly LIMIT 20"'
    assert "lakehouse_snapshot_sensor" in declared.metadata["moved by"]
    assert [
        (column.name, column.description) for column in deployment.page(query)["dagster/column_schema"].columns
    ] == [
        ("hour", "From raw.events.t."),
        ("ids", "How many.\n\nFrom raw.events.id, raw.events.key."),
    ]
    assert deployment.page(total)["the last batch read"].startswith("All of raw.events (")

    deployment, query = deployed("count(DISTINCT name)")
    assert deployment.materialize([query], 0, 1).success
    assert (lake.rows(query, "ids"), deployment.failed_partitions(query)) == ({1: 2}, set())
    assert not any("did not yield" in line for line in deployment.log())


def test_backfilled_partitions_keep_their_figures(lake, deployment):
    lake.land("events", [row("a", hour(0)), row("b", hour(1)), row("c", hour(1, 1))])
    deployment.advance()
    assert deployment.materialize([hourly], 0, 1).success
    assert [deployment.metadata(hourly, key(number))["n"] for number in (0, 1)] == [1, 2]


def test_the_failed_run_of_a_table_goes_when_that_leaves_the_code(lake, deployment, instance):
    lake.land("events", [row("poison", hour(0))])
    deployment.advance()
    deployment.asking()
    failures = dg.RunsFilter(job_name="lakehouse_failed_table")
    assert len(instance.get_runs(failures)) == 1
    Deployment(instance, [raw]).asking()
    assert instance.get_runs(failures) == []
