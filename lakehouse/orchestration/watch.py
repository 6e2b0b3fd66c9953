"""What the sensors report by themselves, whether or not a run starts: external tables, lag and changed files."""

from collections.abc import Iterator

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.logs import logged
from lakehouse.operations.status import lag_warning
from lakehouse.orchestration.describe import FILES_UNCHANGED, MAX_LAG, Outcome, checks_of, files_outcome, metadata_of
from lakehouse.orchestration.partitions import asset_key
from lakehouse.runtime.scheduling.failures import describe_failure
from lakehouse.runtime.view import View


def lag_outcome(view: View, table: Table) -> Outcome:
    try:
        warning = lag_warning(view, table)
    except Exception as error:  # a table that cannot be read is not fresh either
        warning = describe_failure(table, error)
    return Outcome(warning is None, warning)


def news(view: View, table: Table, memory: dict[str, str]) -> Iterator[dg.AssetObservation | dg.AssetCheckEvaluation]:
    """Only what has changed since `memory`, which it brings up to date."""
    if table.max_lag is not None and _is_new(memory, "lag", table, (outcome := lag_outcome(view, table)).passed):
        yield dg.AssetCheckEvaluation(asset_key=asset_key(table), check_name=MAX_LAG, **outcome._asdict())
    if not table.is_ours:
        try:
            state = view.built(table)
            if _is_new(memory, "head", table, (state.head_id, state.position.schema)):
                yield dg.AssetObservation(asset_key(table), metadata=metadata_of(view, table))
        except Exception as error:
            if _is_new(memory, "head", table, message := describe_failure(table, error)):
                yield dg.AssetObservation(asset_key(table), metadata={"error": message})


def file_news(view: View, table: Table, memory: dict[str, str]) -> Iterator[dg.AssetCheckEvaluation]:
    """Once a minute, since it asks for the size of every file."""
    if FILES_UNCHANGED in checks_of(table) and _is_new(memory, "minute", table, view.context.clock().minute):
        with logged(f"Looking for changed files of {table.name}"):
            state = view.state(table)
            if state and _is_new(memory, "files", table, outcome := files_outcome(view, table)):
                yield dg.AssetCheckEvaluation(
                    asset_key=asset_key(table), check_name=FILES_UNCHANGED, **outcome._asdict()
                )


def _is_new(memory: dict[str, str], topic: str, table: Table, value: object) -> bool:
    key = f"{topic} {table.name}"
    before, memory[key] = memory.get(key), str(value)
    return before != str(value)
