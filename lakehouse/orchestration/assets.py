"""One asset for each table."""

import warnings
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.orchestration.checks import MAX_LAG, checks_of, lag_outcome
from lakehouse.orchestration.describe import KIND, TABLE_NAME, plan_metadata
from lakehouse.orchestration.materializing import materialize_table
from lakehouse.orchestration.partitions import asset_key, partitions_def
from lakehouse.orchestration.resources import RESOURCE_KEYS, context_of_run
from lakehouse.planning.times import show_duration
from lakehouse.runtime.pipeline import Pipeline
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
    # This plan is made from the declared columns. Each materialization shows the one that was followed.
    plan = plan_metadata(table.explain(table.declared_inputs)) if table.inputs else {}
    return {
        "key": asset_key(table),
        "description": table.description or f"`lh.{table.kind}`",
        "group_name": table.group,
        "owners": list(table.owners),
        "tags": table.tags,
        "metadata": {TABLE_NAME: table.name, KIND: table.kind, "dagster/code_references": code, **plan},
    }


def _observed_asset(table: Table) -> dg.AssetsDefinition:
    return dg.AssetsDefinition(specs=[dg.AssetSpec(**_described(table), kinds={"iceberg"})])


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
            asset_key(read), partition_mapping=by_time if table.grain and partitions_def(pipeline, read) else None
        )
        for read in table.upstream
    ]
    spec = dg.AssetSpec(
        **_described(table),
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
        rebuilds = pipeline.rebuilds if table.upstream else None
        with context_of_run(context, pipeline, rebuilds.spark_config if rebuilds else None) as run:
            yield from materialize_table(context, pipeline, run, table)

    _PIPELINES[materialize.op] = pipeline
    return materialize
