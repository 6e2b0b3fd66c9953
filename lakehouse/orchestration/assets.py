"""One asset for each table."""

import warnings
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import dagster as dg

from lakehouse.errors import LakehouseError
from lakehouse.kinds.table import Derived, Table
from lakehouse.orchestration.describe import Outcome, checks_of, metadata_of
from lakehouse.orchestration.partitions import asset_key, partitions_def
from lakehouse.orchestration.reporter import Reporter
from lakehouse.orchestration.resources import RESOURCE_KEYS, context_of_run
from lakehouse.planning.ranges import Ranges
from lakehouse.runtime.backfill import backfill
from lakehouse.runtime.context import Context
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.runner import Runner

_PIPELINES: WeakKeyDictionary[dg.OpDefinition, Pipeline] = WeakKeyDictionary()


def build_assets(pipeline: Pipeline) -> list[dg.AssetsDefinition]:
    """Materializing partitions rebuilds those ranges. Materializing a source ingests what is new."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.BetaWarning)  # about our use of Dagster, which users cannot change
        return [_build_asset(pipeline, table) for table in pipeline]


def pipelines_in(definitions: dg.Definitions) -> list[Pipeline]:
    """The pipelines whose assets these definitions hold."""
    assets = [a for a in definitions.assets or () if isinstance(a, dg.AssetsDefinition) and a.is_executable]
    return list(dict.fromkeys(_PIPELINES[a.node_def] for a in assets if a.node_def in _PIPELINES))  # type: ignore[index]


def _build_asset(pipeline: Pipeline, table: Table) -> dg.AssetsDefinition:
    key, checks = asset_key(table), checks_of(table)
    # A day may start before the first hour that its input shows.
    by_time = dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)

    @dg.asset(
        key=key,
        deps=[
            dg.AssetDep(asset_key(read), partition_mapping=by_time if read.grain and table.grain else None)
            for read in table.upstream
        ],
        description=table.description or f"`lh.{table.kind}`",
        partitions_def=partitions_def(pipeline, table),
        backfill_policy=dg.BackfillPolicy.single_run() if table.grain else None,
        check_specs=[dg.AssetCheckSpec(name, asset=key, description=text) for name, text in checks.items()],
        code_version=str(table.version),
        group_name=table.group,
        owners=list(table.owners),
        tags=table.tags,
        kinds={"iceberg", "pyspark"},
        metadata={"dagster/table_name": table.name, "kind": table.kind},
        required_resource_keys=RESOURCE_KEYS,
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
        with context_of_run(context, pipeline) as run:
            keys: Sequence[str | None] = context.partition_keys if table.grain else [None]
            reporter = Reporter(context.op_execution_context, pipeline, run, table, set(keys))
            failure = _move(context, run, table, reporter)
            reporter.finish()
            if failure is None:
                # A range of partitions gets one set of metadata, so only a single one has its figures.
                figures = reporter.figures.get((table, keys[0]), {}) if len(keys) == 1 else {}
                yield dg.MaterializeResult(
                    metadata=metadata_of(run.store, table, run.store.reload(table.name)) | figures
                )
            for name in checks:
                if (outcome := reporter.outcomes.get((table, name))) or failure is None:
                    yield dg.AssetCheckResult(check_name=name, **(outcome or Outcome(True))._asdict())
            if failure:
                raise dg.Failure(str(failure)) from failure

    _PIPELINES[materialize.op] = pipeline
    return materialize


def _move(context: dg.AssetExecutionContext, run: Context, table: Table, reporter: Reporter) -> Exception | None:
    try:
        if isinstance(table, Derived):
            window = context.partition_time_window
            backfill(run, table, Ranges([(window.start, window.end)]), reporter)
        else:
            runner = Runner(run, [table], reporter)
            while runner.one_pass() and run.store.reload(table.name).progress.backlog_end is not None:
                reporter.between_passes(idle=False)
            runner.raise_failures()
    except LakehouseError as error:
        return error
    return None
