"""A week of runs against a real Dagster instance, pruned after each day."""

from datetime import UTC, datetime

import dagster as dg
import sqlalchemy as sql

from lakehouse.orchestration.history import prune_history

KEY = dg.AssetKey(["clean", "events"])
DAYS = dg.DailyPartitionsDefinition("2026-03-01", end_date="2026-03-11")


@dg.op(config_schema={"day": str})
def report(context):
    for batch in range(10):
        day = context.op_config["day"]
        context.log_event(dg.AssetMaterialization(KEY, partition=day, metadata={"batch": batch}))
        context.log_event(dg.AssetCheckEvaluation(asset_key=KEY, check_name="fine", passed=True))


@dg.job
def live():
    report()


def run_for_a_week(instance):
    def stored():
        with instance.event_log_storage.index_connection() as connection:
            tables = ("event_logs", "asset_check_executions")
            return sum(connection.execute(sql.text(f"SELECT count(*) FROM {name}")).scalar() for name in tables)

    def latest(day):
        (record,) = instance.fetch_materializations(dg.AssetRecordsFilter(KEY, asset_partitions=[day]), 1).records
        return record.storage_id, record.asset_materialization.metadata["batch"].value

    days, sizes, reported = DAYS.get_partition_keys()[:7], [], {}
    for day in days:
        morning = datetime.now(UTC)
        for _ in range(2):
            live.execute_in_process({"ops": {"report": {"config": {"day": day}}}}, instance=instance)
            instance.report_runless_asset_event(dg.AssetObservation(KEY, metadata={"by": "a sensor"}))
        reported[day] = latest(day)
        prune_history(instance, [live.name], [KEY], before=morning)
        sizes.append(stored())

    assert len(instance.get_run_ids(dg.RunsFilter(job_name=live.name))) == 2
    assert [size - sizes[0] for size in sizes] == list(range(7)), sizes  # one event for each further partition
    # The very same events, so nothing downstream takes a partition for updated.
    assert {day: latest(day) for day in days} == reported
    instance.wipe_asset_cached_status([KEY])
    status = instance.get_status_by_partition(KEY, DAYS.get_partition_keys(), DAYS)
    assert [day for day, value in status.items() if value and value.value == "MATERIALIZED"] == days
    assert instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(KEY, "fine")).evaluation.passed
