"""What the sensors report by themselves, whether or not a run starts: external tables, lag and changed files."""

from collections.abc import Iterator

import dagster as dg

from lakehouse.kinds.external import External
from lakehouse.kinds.table import Table
from lakehouse.logs import logged
from lakehouse.orchestration.describe import FILES_UNCHANGED, MAX_LAG, Outcome, checks_of, files_outcome, metadata_of
from lakehouse.orchestration.partitions import asset_key
from lakehouse.runtime.context import Context
from lakehouse.runtime.failures import describe_failure
from lakehouse.runtime.status import lag_warning
from lakehouse.runtime.survey import load, load_external


def lag_outcome(context: Context, table: Table) -> Outcome:
    try:
        warning = lag_warning(context, table, load(context, table))
    except Exception as error:  # a table that cannot be read is not fresh either
        warning = describe_failure(table, error)
    return Outcome(warning is None, warning)


def news(
    context: Context, table: Table, memory: dict[str, str]
) -> Iterator[dg.AssetObservation | dg.AssetCheckEvaluation]:
    """Only what has changed since `memory`, which it brings up to date."""
    if table.max_lag is not None and _is_new(memory, "lag", table, (outcome := lag_outcome(context, table)).passed):
        yield dg.AssetCheckEvaluation(asset_key=asset_key(table), check_name=MAX_LAG, **outcome._asdict())
    if isinstance(table, External):
        try:
            state = load_external(context, table)
            if _is_new(memory, "head", table, (state.head_id, state.position.schema)):
                yield dg.AssetObservation(asset_key(table), metadata=metadata_of(context, table, state))
        except Exception as error:
            if _is_new(memory, "head", table, message := describe_failure(table, error)):
                yield dg.AssetObservation(asset_key(table), metadata={"error": message})


def file_news(context: Context, table: Table, memory: dict[str, str]) -> Iterator[dg.AssetCheckEvaluation]:
    """Once a minute, since it asks for the size of every file."""
    if FILES_UNCHANGED in checks_of(table) and _is_new(memory, "minute", table, context.clock().minute):
        with logged(f"Looking for changed files of {table.name}"):
            state = load(context, table)
            if state and _is_new(memory, "files", table, outcome := files_outcome(context, table, state)):
                yield dg.AssetCheckEvaluation(
                    asset_key=asset_key(table), check_name=FILES_UNCHANGED, **outcome._asdict()
                )


def _is_new(memory: dict[str, str], topic: str, table: Table, value: object) -> bool:
    key = f"{topic} {table.name}"
    before, memory[key] = memory.get(key), str(value)
    return before != str(value)
