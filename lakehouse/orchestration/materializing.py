"""What an asset's step does when a person materializes it."""

from collections.abc import Iterator, Sequence

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.operations.backfill import Backfill, Cancelled
from lakehouse.orchestration import unlisted
from lakehouse.orchestration.cancelling import launch_of
from lakehouse.orchestration.partitions import asset_key
from lakehouse.orchestration.publisher import Publisher
from lakehouse.orchestration.reporter import Reporter
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.runtime.control import require_not_paused
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.scheduler import Scheduler


def materialize_table(
    context: dg.AssetExecutionContext, pipeline: Pipeline, run: Context, table: Table
) -> Iterator[dg.MaterializeResult[None]]:
    step = context.op_execution_context
    # The checks' results are logged as events, so Dagster would note that each was left out.
    context.log.addFilter(lambda record: "did not yield or return expected outputs" not in str(record.msg))
    if not context.selected_asset_keys:
        context.log.info("These checks are evaluated as rows are written. Materialize the asset to evaluate them anew.")
        Publisher(step, pipeline, run, own=table).end_step(table)
        return
    ranges = Ranges.between(*context.partition_time_window) if table.grain else ALL_TIME
    selected, failure = _selected(context, pipeline) if table.is_computed else [table], None
    publisher = Publisher(step, pipeline, run, own=table, reserved=ranges, selected=selected)
    with Reporter(step, publisher) as reporter:
        try:
            if table.is_computed:
                _backfill(run, table, selected, ranges, reporter, launch_of(context.run))
            else:
                require_not_paused(run, [table])
                _ingest(run, [table], reporter)
            reporter.recovered(table)
        except LakehouseError as error:
            failure = error
    if failure is None:
        shared = publisher.final_metadata(table)
        for key in context.partition_keys if table.grain else ():
            context.add_asset_metadata(publisher.figures(table, key) | shared, partition_key=key)
        yield dg.MaterializeResult(metadata={} if table.grain else shared)
    publisher.end_step(table)
    if isinstance(failure, Cancelled):
        _end_as_canceled(context, str(failure))
    if failure:
        raise dg.Failure(str(failure), allow_retries=not isinstance(failure, Cancelled)) from failure


def _selected(context: dg.AssetExecutionContext, pipeline: Pipeline) -> list[Table]:
    """Returns all tables selected in the launch. Each step backfills them all, so each range is rebuilt once."""
    keys, launch = {*unlisted.assets_of_run(context), *context.selected_asset_keys}, launch_of(context.run)
    if launch != context.run.run_id and (whole := unlisted.backfill_of(context.instance, launch)):
        keys.update(whole.asset_selection or ())
    return [table for table in pipeline if asset_key(table) in keys and not table.checked]


def _ingest(run: Context, tables: Sequence[Table], reporter: Reporter) -> None:
    scheduler = Scheduler(run, tables, reporter)
    scheduler.catch_up()
    scheduler.failures.raise_any()


def _backfill(
    run: Context, table: Table, selected: Sequence[Table], ranges: Ranges, reporter: Reporter, launch: str
) -> None:
    # References go first, since nothing would repair rows that were rebuilt with an old lookup.
    _ingest(
        run, [other for other in selected if other.is_ours and not (other.is_computed or other.event_time)], reporter
    )
    alike = [other for other in selected if other.is_computed and other.grain is table.grain]
    backfill = Backfill(run, alike if table.grain else [table], ranges, reporter, launch)
    backfill.run()
    backfill.require_done([table])


def _end_as_canceled(context: dg.AssetExecutionContext, message: str) -> None:
    """Marks the run as canceling, so that Dagster ends it as canceled and shows no partition as failed."""
    run = context.instance.get_run_by_id(context.run.run_id)
    if run and run.status == dg.DagsterRunStatus.STARTED:
        unlisted.begin_to_cancel(context.instance, run, message)
