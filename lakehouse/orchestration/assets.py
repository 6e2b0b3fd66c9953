"""One asset for each table."""

import warnings
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, cast
from weakref import WeakKeyDictionary

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.operations.backfill import Backfill
from lakehouse.orchestration.describe import KIND, MAX_LAG, TABLE_NAME, Outcome, checks_of, metadata_of
from lakehouse.orchestration.partitions import asset_key, partitions_def
from lakehouse.orchestration.reporter import Reporter
from lakehouse.orchestration.resources import RESOURCE_KEYS, context_of_run
from lakehouse.orchestration.watch import lag_outcome
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.times import show_duration
from lakehouse.runtime.context import Context
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.runtime.view import View

_PIPELINES: WeakKeyDictionary[dg.OpDefinition, Pipeline] = WeakKeyDictionary()


def build_assets(pipeline: Pipeline) -> list[dg.AssetsDefinition]:
    """Materializing partitions rebuilds those ranges. Materializing a source ingests what is new.

    An external table is an asset that is only observed. Each `max_lag` is a check.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.BetaWarning)  # about our use of Dagster, which users cannot change
        assets = [_build_asset(pipeline, table) for table in pipeline if table.is_ours]
        assets += [_observed_asset(table) for table in pipeline if not (table.is_ours or table.has_asset)]
        return assets + [_lag_check(table, table.max_lag) for table in pipeline if table.max_lag is not None]


def pipelines_in(definitions: dg.Definitions) -> list[Pipeline]:
    """The pipelines whose assets these definitions hold."""
    assets = [a for a in definitions.assets or () if isinstance(a, dg.AssetsDefinition) and a.is_executable]
    return list(dict.fromkeys(_PIPELINES[a.node_def] for a in assets if a.node_def in _PIPELINES))  # type: ignore[index]


def _described(table: Table) -> dict[str, Any]:
    path, _, line = table.declared_at.rpartition(":")
    code = dg.CodeReferencesMetadataValue(
        code_references=[dg.LocalFileCodeReference(file_path=path, line_number=int(line))]
    )
    return {
        "key": asset_key(table),
        "description": table.description or f"`lh.{table.kind}`",
        "group_name": table.group,
        "owners": list(table.owners),
        "tags": table.tags,
        "metadata": {TABLE_NAME: table.name, KIND: table.kind, "dagster/code_references": code},
    }


def _observed_asset(table: Table) -> dg.AssetsDefinition:
    return dg.AssetsDefinition(specs=[dg.AssetSpec(**_described(table), kinds={"iceberg"})])


def _lag_check(table: Table, max_lag: timedelta) -> dg.AssetsDefinition:
    description = f"The watermark is within {show_duration(max_lag)} of the clock."

    @dg.asset_check(asset=asset_key(table), name=MAX_LAG, description=description, required_resource_keys={"lake"})
    def check_lag(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        return dg.AssetCheckResult(
            **lag_outcome(View.of(Context(context.resources.lake._store(), None), [table]), table)._asdict()
        )

    return check_lag


def _build_asset(pipeline: Pipeline, table: Table) -> dg.AssetsDefinition:
    key, checks = asset_key(table), checks_of(table)
    # A day may start before the first hour that its input shows.
    by_time = dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)

    @dg.asset(  # type: ignore[untyped-decorator]
        **_described(table),
        deps=[
            dg.AssetDep(
                asset_key(read), partition_mapping=by_time if table.grain and partitions_def(pipeline, read) else None
            )
            for read in table.upstream
        ],
        partitions_def=partitions_def(pipeline, table),
        backfill_policy=dg.BackfillPolicy.single_run() if table.grain else None,
        check_specs=[dg.AssetCheckSpec(name, asset=key, description=text) for name, text in checks.items()],
        code_version=str(table.version),
        kinds={"iceberg", "pyspark"},
        required_resource_keys=RESOURCE_KEYS,
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
        rebuilds = pipeline.rebuilds if table.upstream else None
        with context_of_run(context, pipeline, rebuilds.spark_config if rebuilds else None) as run:
            keys: Sequence[str | None] = context.partition_keys if table.grain else [None]
            reporter = Reporter(context.op_execution_context, pipeline, run, table, set(keys))
            failure = _move(context, run, table, reporter)
            reporter.finish()
            if failure is None:
                # A range of partitions gets one set of metadata, so only a single one has its figures.
                figures = reporter.plots.metadata(table, keys[0] if len(keys) == 1 else None)
                yield dg.MaterializeResult(metadata=metadata_of(View.of(run, [table]), table) | figures)
            for name in checks:
                if (outcome := reporter.outcomes.get((table, name))) or failure is None:
                    yield dg.AssetCheckResult(check_name=name, **(outcome or Outcome(True))._asdict())
            if failure:
                raise dg.Failure(str(failure)) from failure

    _PIPELINES[materialize.op] = pipeline
    return cast(dg.AssetsDefinition, materialize)


def _move(context: dg.AssetExecutionContext, run: Context, table: Table, reporter: Reporter) -> Exception | None:
    try:
        if table.upstream:
            _backfill(context, run, table, reporter)
        else:
            scheduler = Scheduler(run, [table], reporter)
            scheduler.catch_up()
            scheduler.failures.raise_any()
    except LakehouseError as error:
        return error
    return None


def _backfill(context: dg.AssetExecutionContext, run: Context, table: Table, reporter: Reporter) -> None:
    """Every step asks for all that was selected, so that the tables move in step and each range is rebuilt once."""
    selected, launch = set(context.job_def.asset_layer.executable_asset_keys), context.run.run_id
    # Dagster may split one backfill into several runs. A run that is executed again is a new request.
    if (whole := context.run.tags.get("dagster/backfill")) and context.run.parent_run_id is None:
        record, launch = context.instance.get_backfill(whole), whole
        selected.update((record and record.asset_selection) or ())
    tables = [other for other in run.tables if asset_key(other) in selected]
    references = [other for other in tables if other.is_ours and not (other.upstream or other.event_time)]
    lookups = Scheduler(run, references, reporter)
    lookups.catch_up()  # nothing repairs what is rebuilt with an old lookup
    lookups.failures.raise_any()

    ranges = Ranges.between(*context.partition_time_window) if table.grain else ALL_TIME
    alike = [other for other in tables if other.upstream and other.grain is table.grain]
    backfill = Backfill(run, alike if table.grain else [table], ranges, reporter, launch)
    backfill.run()
    backfill.require_done([table])
