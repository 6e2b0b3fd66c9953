"""Checks the settings of a Debezium connector, as far as the start of its log shows them."""

from pyspark.sql import functions as F

from lakehouse.column_names import DEBEZIUM, REASON
from lakehouse.declaring.sources.ingested import Ingested
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.planning.inputs import Limits
from lakehouse.readers.changes.debezium import NO_ENVELOPE, NO_POSITION
from lakehouse.readers.changes.placeholders import may_arrive_as_null
from lakehouse.runtime.families.ingested.probing import first_span

_SAMPLE = Limits(ingest_files=20, ingest_messages=10_000)
_UNSEEN = "the log cannot show skipped.operations=none, or that snapshots are whole"


def has_connector(table: Table) -> bool:
    return isinstance(table, Ingested) and bool(table.envelope)


def check_connector(context: Context, table: Table) -> str:
    """Raises if a setting is wrong. Returns a remark on what could not be checked."""
    assert isinstance(table, Ingested)
    if not ((span := first_span(context, table, _SAMPLE)) and span.count):
        return "there is no change to tell by"
    facts, reason = F.col(DEBEZIUM), F.col(REASON)
    faults = {
        'A record has no envelope. After ExtractNewRecordState, declare envelope="debezium-flattened"': reason
        == NO_ENVELOPE,
        "A change has no position. See which connectors give one in the manual's page on Debezium": reason
        == NO_POSITION,
    }
    if large := [field.name for field in table.request.schema if may_arrive_as_null(field)]:
        fault = f"Updates lack their old row, so a large {large[0]} would arrive as null. Set REPLICA IDENTITY FULL"
        faults[fault] = (facts["op"] == "u") & ~facts["has_before"]
    changes = span.read(context.spark.session, table.request).rows.limit(_SAMPLE.ingest_messages)
    tables, *found = changes.agg(F.count_distinct(facts["table"]), *map(F.bool_or, faults.values())).collect()[0]
    if shown := [fault for fault, is_found in zip(faults, found, strict=True) if is_found]:
        raise LakehouseError(". ".join(shown))
    return f"of its {tables} tables, a truncate or a second snapshot will stop lh.latest" if tables > 1 else _UNSEEN
