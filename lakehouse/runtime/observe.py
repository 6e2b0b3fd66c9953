"""Looks at external tables, and says what a user should know of them."""

from datetime import datetime

from lakehouse.kinds.external import External
from lakehouse.planning.watermarks import clock_warning
from lakehouse.runtime.context import Context
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.survey import load_external
from lakehouse.spark.types import unreadable_columns
from lakehouse.storage.external import ExternalState


class Observer:
    """A run gives each kind of warning once."""

    def __init__(self, context: Context, listener: Listener) -> None:
        self._context, self._listener = context, listener
        self._warned: set[tuple[External, str]] = set()

    def observe(self, table: External) -> None:
        state = load_external(self._context, table)
        for topic, warning in warnings_about(table, state, self._context.clock()).items():
            if (table, topic) not in self._warned:
                self._warned.add((table, topic))
                self._listener.warned(warning)


def warnings_about(table: External, state: ExternalState, now: datetime) -> dict[str, str]:
    name, column, census, warnings = table.name, table.event_time, state.census, {}
    if census.files_without_statistics:
        warnings["statistics"] = (
            f"{name} has files without statistics of {column}, so that column is read to plan, which is slower. "
            f"Its owner can set the table property write.metadata.metrics.column.{column} to full."
        )
    if rows := census.rows_without_time:
        warnings["nulls"] = (
            f"{name} has {rows:,} row{'s' * (rows > 1)} whose {column} is null. "
            "Without an event time a row reaches no table downstream, until its owner gives it one."
        )
    if ahead := clock_warning(name, census.latest, now):
        warnings["clock"] = ahead
    if unread := ", ".join(unreadable_columns(state.iceberg.schema())):
        warnings["types"] = f"{name} has columns of types that lakehouse cannot store, and leaves out: {unread}."
    return warnings
