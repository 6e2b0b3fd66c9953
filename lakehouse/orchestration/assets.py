"""One asset for each table."""

import warnings
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.declaring.views import InlinedView, Readable
from lakehouse.errors import DeclarationError
from lakehouse.execution.context import Context
from lakehouse.orchestration.checks import (
    MAX_LAG,
    Outcome,
    check_names,
    checks_of,
    failure_outcome,
    lag_outcome,
    table_outcome,
)
from lakehouse.orchestration.describe import KIND, TABLE_NAME, plan_metadata
from lakehouse.orchestration.heartbeat import sensor_names
from lakehouse.orchestration.job import job_name
from lakehouse.orchestration.markdown import fenced, literal
from lakehouse.orchestration.materializing import materialize_table
from lakehouse.orchestration.partitions import asset_key, partitions_def
from lakehouse.orchestration.resources import RESOURCE_KEYS, context_of_run
from lakehouse.planning.times import show_duration
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.runtime.scheduling.failures import describe_failure
from lakehouse.runtime.view import View

_PIPELINES: WeakKeyDictionary[dg.OpDefinition, Pipeline] = WeakKeyDictionary()


def build_assets(pipeline: Pipeline) -> list[dg.AssetsDefinition]:
    """An asset for each table. Materializing partitions rebuilds them, and materializing a source ingests.

    An external table is an asset that is only observed. A view is one that nothing materializes. Each `max_lag`, and
    each check on a whole table, is an asset check.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.BetaWarning)  # about our use of Dagster, which users cannot change
        warnings.simplefilter("ignore", dg.PreviewWarning)
        assets = [_build_asset(pipeline, table) for table in pipeline if table.is_asset]
        assets += [_view_asset(view) for view in pipeline.views if not view.has_asset]
        assets += [_table_check(pipeline, table) for table in pipeline if table.checked]
        assets += [_observed_asset(table) for table in pipeline if not (table.is_ours or table.has_asset)]
        return assets + [_lag_check(table, table.max_lag) for table in pipeline if table.max_lag is not None]


def pipelines_in(definitions: dg.Definitions) -> list[Pipeline]:
    """The pipelines whose assets these definitions hold."""
    assets = [a for a in definitions.assets or () if isinstance(a, dg.AssetsDefinition) and a.is_executable]
    return list(dict.fromkeys(_PIPELINES[a.node_def] for a in assets if a.node_def in _PIPELINES))  # type: ignore[index]


def _described(table: Readable) -> dict[str, Any]:
    path, _, line = table.declared_at.rpartition(":")
    code = dg.CodeReferencesMetadataValue(
        code_references=[dg.LocalFileCodeReference(file_path=path, line_number=int(line))]
    )
    # This plan is made from the declared columns. Each materialization shows the one that was followed.
    plan: dict[str, Any] = (
        plan_metadata(table.explain(table.declared_inputs)) if isinstance(table, Table) and table.is_computed else {}
    )
    if table.columns:  # Each materialization shows all its columns, with their types.
        columns = [dg.TableColumn(name, "", text) for name, text in table.columns.items()]
        plan["dagster/column_schema"] = dg.TableSchema(columns)
    if table.sql:
        plan["SQL"] = dg.MetadataValue.md(fenced(table.sql))
    if not isinstance(table, Table) or table.can_be_read:
        plan["to see its rows"] = f'lakehouse sql "SELECT * FROM {table.name} LIMIT 20"'
    reads = ", ".join(dict.fromkeys(read.name for read in table.reads.values()))
    return {
        "key": asset_key(table),
        "description": table.description or literal(f"An lh.{table.kind}{f' over {reads}' * bool(reads)}."),
        "group_name": table.group,
        "owners": list(table.owners),
        "tags": table.tags,
        "metadata": {TABLE_NAME: table.name, KIND: table.kind, "dagster/code_references": code, **plan},
    }


def _observed_asset(table: Table) -> dg.AssetsDefinition:
    return dg.AssetsDefinition(specs=[dg.AssetSpec(**_described(table), kinds={"iceberg"})])


def _view_asset(view: InlinedView) -> dg.AssetsDefinition:
    deps = [asset_key(read) for read in dict.fromkeys(view.reads.values())]
    return dg.AssetsDefinition(specs=[dg.AssetSpec(**_described(view), deps=deps, kinds={"sql"}, is_virtual=True)])


def _table_check(pipeline: Pipeline, check: Table) -> dg.AssetsDefinition:
    """Runs report its result as they keep its table. Executed by itself, it first brings that up to date."""
    assert check.checked is not None
    subject, name, _ = check.checked
    if isinstance(subject, Table) and name in check_names(subject):
        raise DeclarationError(f"{subject.name} has two checks named {name}. Rename the one at {check.declared_at}.")
    description = check.description or fenced(check.sql)

    @dg.asset_check(asset=asset_key(subject), name=name, description=description, required_resource_keys=RESOURCE_KEYS)
    def evaluate(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        with context_of_run(context.op_execution_context, pipeline) as run:
            (scheduler := Scheduler(run, [check])).catch_up()
            error = scheduler.failures.error_of(check)
            found = (
                failure_outcome(describe_failure(check, error))
                if error
                else table_outcome(View.of(run, [check]), check)
            )
        return dg.AssetCheckResult(**(found or Outcome(False, "Its inputs are not built yet."))._asdict())

    _PIPELINES[evaluate.op] = pipeline
    return evaluate


def _lag_check(table: Table, max_lag: timedelta) -> dg.AssetsDefinition:
    description = f"The table is within {show_duration(max_lag)} of the clock."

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

    deps = [
        dg.AssetDep(
            asset_key(read),
            partition_mapping=by_time
            if table.grain and isinstance(read, Table) and partitions_def(pipeline, read)
            else None,
        )
        for read in table.named or table.upstream
    ]
    described, sensors = _described(table), " or ".join(sensor_names(pipeline))
    described["metadata"]["moved by"] = f"The job {job_name(pipeline, 'advance')}, while {sensors} is on."
    spec = dg.AssetSpec(
        **described,
        deps=deps,
        partitions_def=partitions_def(pipeline, table),
        code_version=str(table.version),
        kinds={"iceberg", "pyspark"},
    )

    @dg.multi_asset(
        name=key.to_python_identifier(),
        specs=[spec],
        check_specs=[dg.AssetCheckSpec(name, asset=key, description=text) for name, text in checks.items()],
        can_subset=True,  # otherwise Dagster demands a result even of a check that the step has not evaluated
        backfill_policy=dg.BackfillPolicy.single_run() if table.grain else None,
        required_resource_keys=RESOURCE_KEYS,
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None]]:
        rebuilds = pipeline.rebuilds if table.is_computed else None
        with context_of_run(context, pipeline, rebuilds.spark_config if rebuilds else None) as run:
            yield from materialize_table(context, pipeline, run, table)

    _PIPELINES[materialize.op] = pipeline
    return materialize
