"""Runs tables on a few rows of your own, without a lake."""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from lakehouse.column_names import ADDED_COLUMNS
from lakehouse.declaring.options import a_table, did_you_mean
from lakehouse.declaring.sources.ingested import Ingested
from lakehouse.declaring.table import Frames, Table, or_placeholder
from lakehouse.declaring.views import InlinedView, Readable
from lakehouse.errors import LakehouseError
from lakehouse.kinds.view import as_table
from lakehouse.operators.pieces import pieces
from lakehouse.operators.results import batch_query
from lakehouse.planning.times import LATEST, Instant, parse_instant
from lakehouse.plans.functions import Apply
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.spark.columns import col, union
from lakehouse.spark.comparing.difference import difference, samples
from lakehouse.spark.setup.jars import require_java
from lakehouse.spark.setup.pinning import pin_settings, restore_settings
from lakehouse.spark.setup.settings import REMOTE_VARIABLE, REQUIRED, local_settings

__all__ = ["BrokenContract", "check", "evaluate"]

Rows = DataFrame | Sequence[Mapping[str, Any]]
Inputs = Mapping[Table, Rows] | Mapping[str, Rows] | Mapping[Table | str, Rows]


class BrokenContract(LakehouseError, AssertionError):
    """A table's code gives different rows when run in pieces, so a pipeline would not equal its batch query."""


def evaluate(
    table: Readable, inputs: Inputs, spark: SparkSession | None = None, now: Instant | None = None
) -> DataFrame:
    """The rows that `table` holds once `inputs` are complete. Tables between them are evaluated too.

    Args:
        inputs: Rows for tables upstream, by table, by its name, or by the name of the function's argument.
            Rows are a DataFrame or a list of dicts. A source's are as they land, before `parse`.
        spark: By default the active session, or else a new local one.
        now: The time that queries and conditions see. By default, the present.
    """
    if isinstance(table, InlinedView):
        table = as_table(table)
    with _session(inputs, spark) as session:
        return _Evaluation(table, inputs, session, now).rows(table).drop(*ADDED_COLUMNS)


def check(table: Table, inputs: Inputs, spark: SparkSession | None = None, now: Instant | None = None) -> None:
    """Runs the code of `table`, and of the tables between it and `inputs`, both whole and in pieces.

    Raises `BrokenContract` if the two differ. It can find only what the given rows bring out.
    """
    with _session(inputs, spark) as session:
        evaluation = _Evaluation(table, inputs, session, now)
        evaluation.rows(table)
        if not [other for other in evaluation.computed if evaluation.compare(other)]:
            raise LakehouseError(
                f"Nothing could be checked for {table.name}. It takes a table with a function or SQL of your own, "
                "and input rows with several times and keys."
            )


class _Evaluation:
    def __init__(self, table: Table, inputs: Inputs, spark: SparkSession, now: Instant | None) -> None:
        self.computed: list[Table] = []
        self._spark, self._now = spark, datetime.now(UTC) if now is None else parse_instant(now, "now")
        self._rows: dict[Table, DataFrame] = {}
        tables = with_upstream([a_table(table, "The table to evaluate")])
        known = {other.name: other for other in tables} | dict(table.reads)
        self._watermarks = {other.name: LATEST for other in tables}
        self._given: dict[str, Rows] = {}
        for key, rows in inputs.items():
            if (name := key.name if isinstance(key, Table) else key) not in known:
                raise LakehouseError(
                    f"inputs has {name}, which {table.name} does not read.{did_you_mean(name, [*known])}"
                )
            self._given[known[name].name] = rows

    def rows(self, table: Table) -> DataFrame:
        if table not in self._rows:
            if table.name in self._given:
                self._rows[table] = self._take(table, self._given[table.name])
            elif table.is_computed:
                self._rows[table] = batch_query(table.at(self._now), self._frames(table), self._watermarks).settled()
                self.computed.append(table)
            else:
                raise LakehouseError(f"inputs has no rows for {table.name}. Give some, or an empty list.")
        return self._rows[table]

    def compare(self, table: Table) -> bool:
        """Raises if the table's pieces differ from the whole. Returns False if there was nothing to compare."""
        parts = list(pieces(table.at(self._now), self._frames(table), self._watermarks))
        if len(parts) < 2 or not isinstance(table.root, Apply):
            return False
        if lines := samples(difference(union(parts), self.rows(table))):
            raise BrokenContract(
                f"{table.name} ({table.declared_at}) gives other rows in pieces than whole. {table.root.contract}\n"
                + "\n".join(f"  {line}" for line in lines)
            )
        return True

    def _frames(self, table: Table) -> Frames:
        return or_placeholder({alias: self.rows(read) for alias, read in table.reads.items()}, self._spark)

    def _take(self, table: Table, rows: Rows) -> DataFrame:
        if isinstance(table, Ingested):
            frame = rows if isinstance(rows, DataFrame) else self._as_lines(rows)
            return table.take(frame, are_lines=not isinstance(rows, DataFrame)).settled()
        if not isinstance(rows, DataFrame):
            if not rows:
                raise LakehouseError(f"No rows tell no columns. For {table.name}, give an empty DataFrame.")
            columns = list(dict.fromkeys(name for row in rows for name in row))
            if blank := [name for name in columns if all(row.get(name) is None for row in rows)]:
                raise LakehouseError(
                    f"{blank[0]} is always None, which tells no type. For {table.name}, give a DataFrame."
                )
            values = [tuple(_in_utc(row.get(name)) for name in columns) for row in rows]
            rows = self._spark.createDataFrame(values, columns)
        return rows.withColumn(table.event_time, col(table.event_time).cast("timestamp")) if table.event_time else rows

    def _as_lines(self, rows: Sequence[Mapping[str, Any]]) -> DataFrame:
        lines = [json.dumps(row, default=lambda v: v.isoformat() if isinstance(v, date) else str(v)) for row in rows]
        return self._spark.range(1).select(F.explode(F.lit(lines).cast("array<string>")).alias("value"))


def _in_utc(value: object) -> object:
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) and value.tzinfo is None else value


@contextmanager
def _session(inputs: Inputs, spark: SparkSession | None) -> Iterator[SparkSession]:
    """Yields a Spark session with the settings that runs require, and restores its own afterwards."""
    theirs = (rows.sparkSession for rows in inputs.values() if isinstance(rows, DataFrame))
    session = spark or next(theirs, None) or SparkSession.getActiveSession() or _start_spark()
    replaced = pin_settings(session)
    try:
        yield session
    finally:
        restore_settings(session, replaced)


def _start_spark() -> SparkSession:
    if REMOTE_VARIABLE in os.environ:
        return SparkSession.builder.getOrCreate()
    require_java()
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    return SparkSession.builder.config(map={**local_settings(jars=()), **REQUIRED}).getOrCreate()
