"""The schedule that maintains the tables and prunes Dagster's history."""

from collections.abc import Sequence
from datetime import UTC, datetime

import dagster as dg

from lakehouse.errors import LakehouseError
from lakehouse.orchestration.history import prune_history
from lakehouse.orchestration.job import job_name
from lakehouse.orchestration.partitions import asset_key
from lakehouse.orchestration.resources import RESOURCE_KEYS, context_of_run
from lakehouse.planning.times import Duration, parse_duration
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.upkeep.maintain import maintain_all


def build_maintenance_schedule(
    pipeline: Pipeline, *, cron: str = "17 3 * * *", keep_runs: Duration | None = "3d", also_prune: Sequence[str] = ()
) -> dg.ScheduleDefinition:
    """Does what `lakehouse maintain` does, and deletes the pipeline's old runs. Partition status stays as it is.

    Args:
        cron: When, in UTC.
        keep_runs: How long its runs stay in Dagster's storage. None keeps them for ever.
        also_prune: The names of other jobs whose runs are to go likewise.
    """
    keep = None if keep_runs is None else parse_duration(keep_runs, "keep_runs")
    pruned = [*(job_name(pipeline, role) for role in ("advance", "rebuild", "maintain")), *also_prune]

    @dg.op(name=f"{pipeline.name}_prune_runs")
    def prune_runs(context: dg.OpExecutionContext) -> None:
        if keep is not None:
            assets = list({asset_key(table) for table in pipeline})
            count = prune_history(context.instance, pruned, assets, datetime.now(UTC) - keep)
            context.log.info(f"Old runs deleted: {count:,}")

    @dg.op(name=f"{pipeline.name}_maintain_tables", required_resource_keys=RESOURCE_KEYS)
    def maintain_tables(context: dg.OpExecutionContext) -> None:
        with context_of_run(context, pipeline) as run:
            try:
                for line in maintain_all(run, pipeline.tables):
                    context.log.info(line)
            except LakehouseError as error:
                raise dg.Failure(str(error)) from error

    @dg.job(
        name=job_name(pipeline, "maintain"),
        description="Retention, compaction, expiry and orphan files; and old runs.",
        executor_def=dg.in_process_executor,
    )
    def maintain() -> None:
        prune_runs()
        maintain_tables()

    return dg.ScheduleDefinition(
        name=f"{pipeline.name}_maintenance",
        job=maintain,
        cron_schedule=cron,
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
