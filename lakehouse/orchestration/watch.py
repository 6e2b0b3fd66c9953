"""What the snapshot sensor reports by itself, whether or not a run starts: external tables, and lag."""

from collections.abc import Iterator

import dagster as dg

from lakehouse.kinds.external import External
from lakehouse.kinds.table import Table
from lakehouse.orchestration.describe import MAX_LAG, Outcome, metadata_of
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

    def is_new(topic: str, value: object) -> bool:
        before, memory[f"{topic} {table.name}"] = memory.get(f"{topic} {table.name}"), str(value)
        return before != str(value)

    if table.max_lag is not None and is_new("lag", (outcome := lag_outcome(context, table)).passed):
        yield dg.AssetCheckEvaluation(asset_key=asset_key(table), check_name=MAX_LAG, **outcome._asdict())
    if isinstance(table, External):
        try:
            state = load_external(context, table)
            if is_new("head", (state.head_id, state.position.schema)):
                yield dg.AssetObservation(asset_key(table), metadata=metadata_of(context, table, state))
        except Exception as error:
            if is_new("head", message := describe_failure(table, error)):
                yield dg.AssetObservation(asset_key(table), metadata={"error": message})
