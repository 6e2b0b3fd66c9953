"""What the kinds that read landed files share: the declared schema, `parse` and the screening of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import Any, cast

import sqlglot
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType
from sqlglot import exp

from lakehouse.errors import DeclarationError
from lakehouse.kinds.declaring import did_you_mean
from lakehouse.kinds.screening import Expect, Screened, expectations
from lakehouse.kinds.table import Output, Table
from lakehouse.kinds.user_code import Function, call, function_of, result_of
from lakehouse.planning.arrivals import Landed
from lakehouse.planning.progress import Progress
from lakehouse.readers.files import Files
from lakehouse.readers.json_lines import parse_lines
from lakehouse.readers.options import ReadOptions
from lakehouse.spark.columns import (
    BOOKKEEPING,
    ORIGIN,
    REASON,
    RECORD,
    RESCUED,
    SEQUENCE,
    SOURCE_FILE,
    as_json,
    col,
    union,
)

Parse = Callable[[DataFrame], DataFrame] | str


@dataclass(frozen=True)
class Intake:
    """One batch of landed files."""

    files: Sequence[Landed]
    first_block: int
    progress: Progress
    now: datetime
    stored: Callable[[], DataFrame] | None = None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Ingested(Table, ABC):
    reader: Files
    schema: str | StructType
    parse: Function | None
    watermark_delay: timedelta = timedelta(0)

    @property
    def read_settings(self) -> str:
        """A file that could not be read is tried again when these change."""
        schema = self.schema if isinstance(self.schema, str) else self.schema.simpleString()
        return repr((self.reader.format, self.reader.options, schema))

    @cached_property
    def _declared(self) -> StructType:
        """Only a running Spark can parse DDL."""
        return cast(StructType, StructType.fromDDL(self.schema)) if isinstance(self.schema, str) else self.schema

    def ingest(self, spark: SparkSession, intake: Intake) -> tuple[Output, dict[str, str]]:
        """What to write, and the reason for each file that could not be read at all."""
        rows, refused = self.reader.read(spark, intake.files, self._declared)
        stamp = partial(self.reader.stamp, files=intake.files, first_block=intake.first_block)
        return self._accept(rows, intake, stamp), refused

    def take(self, rows: DataFrame, *, are_lines: bool) -> Output:
        """As if `rows` had landed in one file. If they `are_lines`, they are JSON in the column `value`."""
        lines = rows if are_lines else rows.select(as_json(*rows.columns).alias("value"))
        stamps = {SOURCE_FILE: F.lit("inputs"), SEQUENCE: F.monotonically_increasing_id()}
        intake = Intake([], 0, Progress(self.version, self.shape), datetime.now(UTC))
        options = self.reader.options
        typed = parse_lines(
            lines.coalesce(1), self._declared, ReadOptions(time_zone=options.time_zone, null_value=options.null_value)
        )
        return self._accept(typed, intake, lambda frame: frame.withColumns(stamps))

    def _accept(self, rows: DataFrame, intake: Intake, place: Callable[[DataFrame], DataFrame]) -> Output:
        def stamp(frame: DataFrame) -> DataFrame:
            return place(frame).withColumn(ORIGIN, F.col(SOURCE_FILE))

        if self.parse is None:
            rows = stamp(rows)
        else:
            parsed = call(self.parse, rows.where(F.col(REASON).isNull()).drop(REASON, RECORD))
            self._check_parsed(parsed.schema, result_of(self.parse))
            columns = [name for name in parsed.columns if name not in BOOKKEEPING]
            rescued = col(RESCUED) if RESCUED in parsed.columns else F.lit(None).cast("string")
            parsed = parsed.select(*map(col, columns), rescued.alias(RESCUED), as_json(*parsed.columns).alias(RECORD))
            unreadable = rows.where(F.col(REASON).isNotNull()).select(REASON, RECORD)
            rows = union([stamp(parsed), stamp(unreadable)])
        rows = rows.withColumn(REASON, F.coalesce(F.col(REASON), *self._faults(intake)))
        screened = Screened(rows, self.expectations, event_time=self.event_time, late=self._is_late(intake))
        return self._output(screened, intake)

    @abstractmethod
    def _check_parsed(self, schema: StructType, where: str) -> None: ...

    @abstractmethod
    def _faults(self, intake: Intake) -> list[Column]:
        """Each is a reason to reject a readable row, or null."""

    def _is_late(self, intake: Intake) -> Column | None:
        return None

    @abstractmethod
    def _output(self, screened: Screened, intake: Intake) -> Output: ...


def reading(reader: Files, schema: str | StructType, parse: Parse | None, expect: Expect | None) -> dict[str, Any]:
    """The checked fields of an `Ingested`."""
    if not isinstance(reader, Files):
        raise DeclarationError(f'It reads {reader!r}. Wrap a folder as lh.Files("orders").')
    parse = None if parse is None else function_of(parse, (), takes_rows=True)
    for name in declared_types(schema).keys() & {*BOOKKEEPING, REASON, RECORD, ORIGIN}:
        raise DeclarationError(f"The schema declares {name}, which lakehouse adds by itself. Leave it out.")
    rules = expectations(expect)
    return {"reader": reader, "schema": schema, "parse": parse, "expectations": rules, "has_quarantine": True}


def declared_types(schema: str | StructType) -> dict[str, str]:
    """Names and types, read without Spark so that a mistake shows when the definitions load."""
    if isinstance(schema, StructType):
        return {field.name: field.dataType.simpleString() for field in schema}
    try:
        (statement,) = sqlglot.parse(f"CREATE TABLE t ({schema}\n)", dialect="spark")
        columns = statement.this.expressions if isinstance(statement, exp.Create) else []
    except (sqlglot.errors.SqlglotError, ValueError):
        columns = []
    if not columns or not all(isinstance(column, exp.ColumnDef) and column.kind for column in columns):
        raise DeclarationError(f'The schema {schema!r} cannot be read. Write it as "id string, at timestamp".')
    if len({column.name.lower() for column in columns}) < len(columns):
        raise DeclarationError(f"The schema {schema!r} names a column twice.")
    return {column.name: column.kind.sql("spark").lower() for column in columns}


def require_declared(schema: str | StructType, wanted: Sequence[str], what: str) -> None:
    declared = list(declared_types(schema))
    for name in wanted:
        if name not in declared:
            raise DeclarationError(f"{what} names {name}, which the schema lacks.{did_you_mean(name, declared)}")
