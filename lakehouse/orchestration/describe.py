"""The metadata that Dagster shows of a table."""

from collections.abc import Collection
from typing import Any

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.logs import logged
from lakehouse.operations.explain import explain, origins
from lakehouse.operations.quarantine import lines_of
from lakehouse.operations.status import quarantined_rows, warnings_about_code
from lakehouse.orchestration.checks import SUCCEEDS
from lakehouse.orchestration.markdown import literal
from lakehouse.orchestration.partitions import asset_key
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.times import show_duration, show_instant
from lakehouse.plans.explanation import Explanation
from lakehouse.runtime.family import family_of
from lakehouse.runtime.holding_back import held_by
from lakehouse.runtime.view import View
from lakehouse.spark.types import to_spark
from lakehouse.storage.quarantine import most_recent, without_value
from lakehouse.storage.sides import QUARANTINE

TABLE_NAME = "dagster/table_name"
KIND = "lakehouse/kind"
WARNING, WAITS_FOR = "warning", "waits for"

_RECENT_ROWS = 10


def metadata_of(view: View, table: Table, failed: Collection[Table] = (), within: Ranges = ALL_TIME) -> dict[str, Any]:
    """Returns the table's metadata. It shows pending ranges only `within`, since a partition keeps its metadata."""
    state = view.built(table)
    progress = state.progress
    metadata: dict[str, Any] = dict(alerts_of(view, table, failed))
    if table.is_ours and (table.inputs or progress.partitions) and (progress.pending & within or not progress.pending):
        metadata.setdefault(WAITS_FOR, family_of(table).waits_for(view, table))
    if table.event_time:
        metadata["watermark"] = f"{show_instant(progress.watermark)} UTC" if progress.watermark else "none yet"
    if table.inputs and table.event_time:
        if table in failed:
            metadata["watermark held by"] = "its failure"
        else:
            chain = held_by(view, table)
            metadata["watermark held by"] = ", held by ".join(chain) or "nothing"
            metadata |= _watermark_explained(table, chain)
    if table.inputs:
        causes = ((cause, ranges & within) for cause, ranges in progress.pending_by_cause.items())
        metadata["pending"] = "; ".join(f"{ranges} ({cause})" for cause, ranges in causes if ranges) or "nothing"
    if table.is_computed:
        metadata |= plan_metadata(explain(view, table))
    if table.readings and progress.clock:
        metadata["evaluated at"] = f"{show_instant(progress.clock)} UTC"
    if table.has_quarantine:
        metadata |= _quarantine(view, table)
    if not table.is_ours:
        metadata["rows without event time"] = state.rows_without_time
    elif table.event_time:
        metadata["late rows"] = progress.late_rows
    snapshot = str(state.head_id)  # too large for a number in a browser
    return metadata | _columns(view, table) | {"dagster/row_count": state.rows, "snapshot": snapshot}


def _columns(view: View, table: Table) -> dict[str, Any]:
    schema, found = view.built(table).iceberg.schema(), origins(view, table)
    texts = {field.name.lower(): field.doc for field in schema.fields}
    texts |= {name.lower(): text for name, text in table.columns.items()}
    columns, lineage = [], {}
    for field in to_spark(schema):
        text = texts.get(field.name.lower())
        if own := found.get(field.name.lower()):
            lineage[field.name] = [dg.TableColumnDep(asset_key(read), column) for read, column in own]
            origin = literal(f"From {', '.join(f'{read.name}.{column}' for read, column in own)}.")
            text = f"{text}\n\n{origin}" if text else origin
        columns.append(dg.TableColumn(field.name, field.dataType.simpleString(), text))
    metadata = {"dagster/column_schema": dg.TableSchema(columns)}
    return {**metadata, "dagster/column_lineage": dg.TableColumnLineage(lineage)} if lineage else metadata


def plan_metadata(plan: Explanation) -> dict[str, str]:
    strategy = plan.strategy if plan.incremental else f"{plan.strategy}, not incremental"
    metadata = {"strategy": strategy, "why this strategy": plan.reason, "a batch reads": plan.reads}
    return metadata | {"the clock": plan.clock} if plan.clock else metadata


def alerts_of(view: View, table: Table, failed: Collection[Table]) -> dict[str, str]:
    """The entries that say why a table needs a person. Most tables have none."""
    alerts: list[tuple[str, str]] = []
    if table.name in view.paused:
        alerts.append((f"{table.name} is paused.", f"lakehouse resume {table.name}"))
    if table in failed:
        alerts.append((f"{table.name} has failed. Its check {SUCCEEDS} has the cause.", "a fix"))
    if broken := ", ".join(failed_upstream(table, failed)):
        alerts.append((f"Failed upstream: {broken}.", f"a fix of {broken}"))
    if view.paused and (paused := sorted(t.name for t in table.ancestors if t.name in view.paused)):
        alerts.append((f"Paused upstream: {', '.join(paused[:10])}.", f"lakehouse resume {paused[0]}"))
    warning = " ".join(filter(None, [*(text for text, _ in alerts), *warnings_about_code(view, table)]))
    return ({WARNING: warning} if warning else {}) | ({WAITS_FOR: alerts[0][1]} if alerts else {})


def failed_upstream(table: Table, failed: Collection[Table]) -> list[str]:
    return sorted(other.name for other in failed if other in table.ancestors)


def _watermark_explained(table: Table, chain: Collection[str]) -> dict[str, str]:
    if not chain:
        return {}
    upstream = {other.name: other for other in table.ancestors}
    holders = [holder for holder in (table, *(upstream[name] for name in chain)) if holder.horizon]
    waits = ", and ".join(
        f"{holder.name} waits up to {show_duration(holder.horizon)} for later rows" for holder in holders
    )
    return {"watermark explained": f"It trails the newest rows because {waits}."} if waits else {}


def _quarantine(view: View, table: Table) -> dict[str, Any]:
    """No value of a row is copied to Dagster, where `erase` cannot reach."""
    metadata: dict[str, Any] = {"quarantined rows": (rows := quarantined_rows(view, table))}
    with logged(f"Reading the quarantine of {table.name}"):  # upkeep or an erasure may just have replaced a file
        if rows:
            recent = most_recent(view.sides(table)[QUARANTINE], _RECENT_ROWS)
            lines = lines_of(view.context, table, [(row.origin, row.record) for row in recent])
            cells = dict.fromkeys(
                (show_instant(row.at), row.origin, ", ".join(map(str, numbers)), without_value(row.reason))
                for row, numbers in zip(recent, lines, strict=True)
            )
            # Dagster shows a table's cells as plain text, whereas Markdown would render what a file's name holds.
            names = ("at (UTC)", "origin", "line", "reason")
            records = [dg.TableRecord(dict(zip(names, row, strict=True))) for row in cells]
            schema = dg.TableSchema([dg.TableColumn(name) for name in names])
            metadata["recently quarantined"] = dg.MetadataValue.table(records, schema)
            metadata["to see the quarantine"] = f"lakehouse quarantine {table.name} --samples {rows}"
    return metadata
