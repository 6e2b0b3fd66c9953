"""The family of tables that another engine writes. They are only read, so they never have a step."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from lakehouse.execution.context import Context
from lakehouse.kinds.external import External
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.steps import Due, Step
from lakehouse.planning.watermarks import clock_warning
from lakehouse.runtime.family import Family, Verdict
from lakehouse.runtime.view import View
from lakehouse.spark.types import unreadable_columns
from lakehouse.storage.history.external import ExternalState, Reading
from lakehouse.writing.batch import Commit


class ExternalFamily(Family[External], serves=External):
    def load(self, context: Context, table: External) -> ExternalState:
        now, assumed = context.clock(), context.assumed_watermarks.get(table.name)
        cutoff = now + table.max_future
        reading = Reading(table.event_time, table.watermark_delay, now, cutoff, context.may_read_rows, assumed)
        return ExternalState(table.name, context.store.load_foreign(table.name), reading)

    def due(self, view: View, table: External) -> Due:
        return Due()

    def run(self, view: View, table: External, step: Step) -> Iterator[Commit]:
        return iter(())

    def verify(self, view: View, table: External, ranges: Ranges) -> Verdict:
        return Verdict(table.name, "external", view.built(table).rows)

    def waits_for(self, view: View, table: External) -> str:
        return "its writer"

    def warnings(self, view: View, table: External) -> Mapping[str, str]:
        state = view.built(table)
        assert isinstance(state, ExternalState)
        readers = [other for other in view.tables if table in other.upstream]
        is_all_read = bool(readers) and all(reader.reads_undated_rows for reader in readers)
        return _warnings(table, state, view.context.clock(), is_all_read=is_all_read)


def _warnings(table: External, state: ExternalState, now: datetime, *, is_all_read: bool) -> dict[str, str]:
    name, column, time_summary, warnings = table.name, table.event_time, state.time_summary, {}
    if time_summary.files_without_statistics:
        warnings["statistics"] = (
            f"{name} has files without statistics of {column}, so that column is read to plan, which is slower. "
            f"Its owner can set the table property write.metadata.metrics.column.{column} to full."
        )
    if (rows := time_summary.rows_without_time) and not is_all_read:
        warnings["nulls"] = (
            f"{name} has {rows:,} row{'s' * (rows > 1)} whose {column} is null. "
            "Without an event time a row reaches only queries, by_key and latest, until its owner gives it one."
        )
    if ahead := clock_warning(name, time_summary.latest, now):
        warnings["clock"] = ahead
    if unread := ", ".join(unreadable_columns(state.iceberg.schema())):
        warnings["types"] = f"{name} has columns of types that lakehouse cannot store, and leaves out: {unread}."
    return warnings
