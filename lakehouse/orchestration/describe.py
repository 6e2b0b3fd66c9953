"""What Dagster shows of a table: its metadata and its checks."""

from typing import Any, NamedTuple

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.operations.status import quarantined_rows
from lakehouse.planning.times import show_instant
from lakehouse.runtime.commit.batch import Commit
from lakehouse.runtime.family import family_of
from lakehouse.runtime.holding_back import held_by
from lakehouse.runtime.view import View
from lakehouse.spark.types import to_spark
from lakehouse.storage.external import ExternalState
from lakehouse.storage.sides import QUARANTINE, side_name

SUCCEEDS = "last_batch_succeeded"
NONE_QUARANTINED = "no_rows_quarantined"
FILES_UNCHANGED = "read_files_unchanged"
MAX_LAG = "max_lag"

TABLE_NAME = "dagster/table_name"
KIND = "lakehouse/kind"


class Outcome(NamedTuple):
    passed: bool
    description: str | None = None
    severity: dg.AssetCheckSeverity = dg.AssetCheckSeverity.WARN


def checks_of(table: Table) -> dict[str, str]:
    """Each check's name and meaning."""
    checks = {SUCCEEDS: "The last attempt to move this table worked."}
    if table.has_quarantine:
        checks[NONE_QUARANTINED] = f"The last batch sent no row to {side_name(table.name, QUARANTINE)}."
    if table.has_ledger:
        checks[FILES_UNCHANGED] = "No landed file has changed since it was read."
    return checks | {rule.name: f"{rule.condition} (else {rule.action})" for rule in table.expectations}


def outcomes_of(commit: Commit) -> dict[str, Outcome]:
    outcomes = {}
    if commit.counts:
        where = side_name(commit.table.name, QUARANTINE)
        outcomes[NONE_QUARANTINED] = _none(commit.quarantined, f"went to {where}, such as {commit.fault}")
        for rule in commit.table.expectations:
            outcomes[rule.name] = _none(commit.counts[rule.name], f"broke {rule.condition}")
    return outcomes


def files_outcome(view: View, table: Table) -> Outcome:
    altered = family_of(table).unread(view, table).altered
    message = f"Changed after they were read, and not read again: {', '.join(altered[:10])}"
    return Outcome(False, message) if altered else Outcome(True)


def _none(rows: int, what: str) -> Outcome:
    return Outcome(False, f"{rows:,} row{'s' * (rows > 1)} {what}.") if rows else Outcome(True)


def metadata_of(view: View, table: Table) -> dict[str, Any]:
    state = view.built(table)
    progress = state.progress
    columns = [dg.TableColumn(f.name, f.dataType.simpleString()) for f in to_spark(state.iceberg.schema())]
    metadata: dict[str, Any] = {
        "dagster/row_count": state.rows,
        "dagster/column_schema": dg.TableSchema(columns),
        "snapshot": str(state.head_id),  # too large for a number in a browser
    }
    if table.event_time:
        metadata["watermark"] = f"{show_instant(progress.watermark)} UTC" if progress.watermark else "none yet"
    if isinstance(state, ExternalState):
        return metadata | {"rows without event time": state.time_summary.rows_without_time}
    if table.event_time:
        metadata["late rows"] = progress.late_rows
    if table.inputs and table.event_time:
        metadata["watermark held by"] = ", held by ".join(held_by(view, table)) or "nothing"
    if table.inputs or progress.partitions:
        metadata["waits for"] = family_of(table).waits_for(view, table)
    if table.inputs:
        causes = progress.pending_by_cause.items()
        metadata["pending"] = "; ".join(f"{ranges} ({cause})" for cause, ranges in causes) or "nothing"
    if table.has_quarantine:
        metadata["quarantined rows"] = quarantined_rows(view, table)
    return metadata
