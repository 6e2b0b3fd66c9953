"""What can go wrong between a query and its inputs, for the timed and the keyed family: a row, or a column."""

import logging
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import KAFKA, SOURCE_FILE
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.kinds.keyed_query import KeyedQuery
from lakehouse.kinds.timed_query import TimedQuery
from lakehouse.logs import logged
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.keyed.inputs import usable
from lakehouse.runtime.view import View
from lakehouse.spark.columns import as_json, col
from lakehouse.spark.failures import explain
from lakehouse.spark.keys.sets import FILE, POSITION
from lakehouse.spark.types import unreadable_columns

AnyQuery = KeyedQuery | TimedQuery

# SQL's class 22 is that of faults in values. P0001 is what raise_error and assert_true give.
_FAULT_OF_A_VALUE = re.compile(r"\[([A-Z_.]+)\].*?SQLSTATE: (?:22\w{3}|P0001)", re.DOTALL)
_QUOTED_VALUE = re.compile(r"\bvalue '([\w ./:,+-]+)'")
_SECONDS_TO_SEARCH, _MAX_SHOWN = 120, 400
_TEXT, _HASH = "_lakehouse_text", "_lakehouse_hash"


def require_readable(view: View, table: AnyQuery) -> None:
    """Raises if the query uses a column of an external table that lakehouse leaves out for its type."""
    states = {alias: view.built(read) for alias, read in table.reads.items()}
    for alias, state in states.items():
        for column in unreadable_columns(state.iceberg.schema()):
            empty = {name: view.context.spark.empty(each.iceberg) for name, each in states.items()}
            if table.statement.uses_absent(empty, alias, column):
                raise LakehouseError(
                    f"{table.name} ({table.declared_at}) reads the column {column} of {state.name}, whose type "
                    f"lakehouse cannot read: {state.iceberg.schema().find_type(column)}. Name only the other columns, "
                    "with no star, or have that table's owner add a column of another type."
                )


@contextmanager
def naming_bad_rows(view: View, table: AnyQuery, ranges: Ranges = ALL_TIME) -> Iterator[None]:
    """If Spark fails on a value, adds the input rows that have it, their origin and the way out."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        if not (fault := _FAULT_OF_A_VALUE.search(str(error))):
            raise
        found: list[str] = []
        with logged(f"Looking for the row on which {table.name} fails", logging.INFO):
            value = _QUOTED_VALUE.search(explain(error))
            found = _Search(view, table, ranges, fault[1]).descriptions(value[1] if value else "")
        then = "" if table.grain else f", and run: lakehouse backfill {table.name} --all"
        raise LakehouseError(
            f"{table.name} ({table.declared_at}) fails on {' together with '.join(found) or 'a value'}: "
            f"{explain(error)} To go on, correct that row where it comes from, or remove it with lakehouse erase. "
            f"Or have the query allow for it, with try_cast, try_divide or a WHERE{then or '.'}"
        ) from error


class _Search:
    """Halves one input after another for as long as the plain query still fails in the same way."""

    def __init__(self, view: View, table: AnyQuery, ranges: Ranges, fault: str) -> None:
        self._table, self._fault, self._deadline = table, fault, time.monotonic() + _SECONDS_TO_SEARCH
        self._rows: dict[str, DataFrame] = {}
        self._now = view.context.time_for_sql()
        for alias, (read, reach) in table.inputs.items():
            state = view.built(read)
            rows = view.context.spark.at(state.iceberg, state.head_id, located=bool(state.head_id))
            if table.grain:
                rows = frames.cut(rows, state, reach.needed(ranges), with_undated=True)
            rows = usable(read, state, rows, with_undated=True)
            text = as_json(*table.statement.visible(rows.drop(FILE, POSITION)).columns)
            self._rows[alias] = rows.withColumn(_TEXT, text).withColumn(_HASH, F.xxhash64(_TEXT))

    def descriptions(self, value: str) -> list[str]:
        """Describes one row of each input that the failure needs. Spark's message may quote a `value` of it."""
        suspects = {alias: rows.where(F.contains(_TEXT, F.lit(value))) for alias, rows in self._rows.items()}
        for alias in suspects if value else ():
            if not suspects[alias].isEmpty() and self._fails({alias: suspects[alias]}):
                self._rows[alias] = suspects[alias]
                if self._narrow(alias):
                    return [self._described(alias)]
        if not self._rows or not self._fails({}):
            return []
        return [self._described(alias) for alias in list(self._rows) if self._narrow(alias)]

    def _narrow(self, alias: str) -> bool:
        """Leaves an input only the copies of one row, if there is one with which the query fails and not without."""
        rows = self._rows[alias]
        if self._fails({alias: rows.limit(0)}):
            return False
        while time.monotonic() < self._deadline:
            low, high = rows.agg(F.min(_HASH), F.max(_HASH)).collect()[0]
            if low == high:
                if is_culprit := self._fails({alias: rows}):
                    self._rows[alias] = rows
                return is_culprit
            halves = ((low, (low + high) // 2), ((low + high) // 2 + 1, high))
            lower, upper = (self._rows[alias].where(F.col(_HASH).between(*half)) for half in halves)
            rows = lower if self._fails({alias: lower}) else upper
        return False

    def _fails(self, narrowed: Mapping[str, DataFrame]) -> bool:
        given = {alias: rows.drop(_TEXT, _HASH, FILE, POSITION) for alias, rows in {**self._rows, **narrowed}.items()}
        try:
            self._table.statement.run(given, self._now).write.format("noop").mode("overwrite").save()
        except (PySparkException, Py4JJavaError) as error:
            return f"[{self._fault}]" in str(error)
        return False

    def _described(self, alias: str) -> str:
        """Shows no more of the row than the query reads and than tells which it is."""
        read, rows = self._table.reads[alias], self._rows[alias]
        seen = self._table.statement.visible(rows.drop(_TEXT, _HASH, FILE, POSITION)).columns
        shown = dict.fromkeys([*read.row_key, *filter(None, [read.event_time]), *seen])
        text, origin = rows.select(as_json(*shown), _origin(read, rows)).limit(1).collect()[0]
        cut = text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}..."
        return f"the row {cut} of {read.name}" + (f", from {origin}" if origin else "")


def _origin(read: Table, rows: DataFrame) -> Column:
    """The landed file, the message, or another engine's data file."""
    if KAFKA in rows.columns:
        return F.format_string("offset %s of partition %s", col(KAFKA)["offset"], col(KAFKA)["partition"])
    if SOURCE_FILE in rows.columns:
        return col(SOURCE_FILE)
    return F.lit(None) if read.is_ours else col(FILE)
