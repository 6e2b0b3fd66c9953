"""What the kinds that have a reader share: the declared schema, `parse` and the screening of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, cast

import sqlglot
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType
from sqlglot import exp

from lakehouse.caching import cached_property
from lakehouse.column_names import (
    BOOKKEEPING,
    CHANGED_AT,
    DELETED,
    FORM,
    KAFKA,
    LOG_POSITION,
    ORIGIN,
    REASON,
    RECORD,
    RESCUED,
    RETRY,
    SEQUENCE,
    SOURCE_FILE,
)
from lakehouse.declaring.code.temporary_views import names_views
from lakehouse.declaring.code.user_code import Function, call, function_of, logic_of, result_of
from lakehouse.declaring.options import did_you_mean
from lakehouse.declaring.screening import Expect, Screened, expectations
from lakehouse.declaring.sources.lineage import Inputs, lineage
from lakehouse.declaring.sources.parsing import INPUT, parse_rows
from lakehouse.declaring.table import Output, Table
from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.planning.progress import Progress
from lakehouse.plans.functions import Apply
from lakehouse.plans.roots import Naming
from lakehouse.readers import quarantined
from lakehouse.readers.formats.json_lines import json_parser
from lakehouse.readers.options import ReadOptions
from lakehouse.readers.reader import Reader
from lakehouse.readers.values.fields import AVRO, PARSED, Request, no_rows
from lakehouse.spark.columns import as_json, union
from lakehouse.spark.evaluation import built_once
from lakehouse.spark.setup.jars import Jar
from lakehouse.sql.columns import Column as Known
from lakehouse.sql.columns import Columns
from lakehouse.sql.parsing import words_in

Parse = Callable[[DataFrame], DataFrame] | str

# What a source measures of a batch: its late rows, and the greatest event time of each of a topic's partitions.
LATE, LATEST_IN = "_late", "_latest_in_{}"


@dataclass(frozen=True)
class Intake:
    """The state of the table that takes in a batch, and the current time."""

    progress: Progress
    now: datetime
    partitions: Sequence[str] = ()
    """The topic partitions to measure."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Ingested(Table, ABC):
    reader: Reader
    schema: str | StructType
    parse: Function | None
    watermark_delay: timedelta = timedelta(0)
    envelope: str | None = None

    retries_in_place: ClassVar[bool] = False
    """Whether a retried row keeps its `_sequence`. If not it comes last, since consumers rely on that rising."""

    def __post_init__(self) -> None:
        super().__post_init__()
        read = declared_types(self.schema), logic_of(self.parse), repr(self.reader.settings)
        object.__setattr__(self, "logic", (*read, self.event_time, self.envelope, self.row_key))

    @property
    def has_ledger(self) -> bool:
        return self.reader.keeps_ledger

    @property
    def jars(self) -> Sequence[Jar]:
        return self.reader.jars

    def columns_given(self, reads: Mapping[str, Columns]) -> Columns:
        if self.parse:
            return super().columns_given(reads)
        added = {DELETED: "boolean", LOG_POSITION: None, CHANGED_AT: "timestamp"} if self.envelope else {}
        columns = [Known(name, type_) for name, type_ in {**declared_types(self.schema), **added}.items()]
        return Columns(columns, is_open=bool(self.envelope))

    def parsed(self, records: Callable[[StructType], DataFrame]) -> DataFrame:
        """Calls its `parse` on the frame that `records` gives for a schema, and does nothing else."""
        assert self.parse is not None
        added = ", ".join(f"{name} {type_}" for name, type_ in {**self.request.added, RESCUED: "string"}.items())
        schema = StructType([*self.request.schema, *cast(StructType, StructType.fromDDL(added))])
        try:
            return call(self.parse, records(schema))
        except LakehouseError as error:
            if INPUT not in str(error):
                raise
        return call(self.parse, records(schema.add(INPUT, "string")))  # A parse that names this column is shown it.

    @cached_property
    def read_settings(self) -> str:
        """The reader's settings and the schema, as text. An unreadable file is tried again when they change."""
        schema = self.schema if isinstance(self.schema, str) else self.schema.simpleString()
        return repr((self.reader.settings, schema))

    @cached_property
    def request(self) -> Request:
        """What to ask of the reader. It is made on first use, because only a running Spark can parse DDL."""
        schema = cast(StructType, StructType.fromDDL(self.schema)) if isinstance(self.schema, str) else self.schema
        return self._request(Request(schema, self.reader.options, self.reader.columns))

    def with_measured(self, cursor: Mapping[str, Any], counts: Mapping[str, int]) -> Mapping[str, Any]:
        """Adds to its reader's cursor what its own readers need to know of a batch."""
        return cursor

    @built_once
    def inputs_of_columns(self, spark: SparkSession) -> Mapping[str, Inputs]:
        """For each of its columns, the declared ones that it comes from."""
        if self.parse is None:
            return {name: Inputs(frozenset([name]), is_copy=True) for name in self.request.schema.names}
        return lineage(self.parsed, spark, self.request.schema.names)

    def ingest(self, rows: DataFrame, intake: Intake) -> Output:
        """Parses and screens the `rows` from its reader, and returns what to write."""
        return self._screen(self._parse(rows), intake)

    def output_schema(self, spark: SparkSession) -> StructType:
        return self.ingest(no_rows(spark, self.request), self._first_intake).rows.schema

    def retry(self, quarantine: DataFrame, block: int, intake: Intake) -> Output:
        """Returns what to write for the quarantined rows that can be read again. `block` numbers their `_sequence`."""
        return self._screen(self.read_again(quarantine, block), intake)

    def read_again(self, quarantine: DataFrame, block: int) -> DataFrame:
        """Reads and parses quarantined records again, as far as possible. Each row keeps its `_record`."""
        request, spark = self.request, quarantine.sparkSession
        records = quarantined.records_in(quarantine, request)
        folder = F.regexp_extract(SOURCE_FILE, "^.*=.*/", 0)
        found = records.select(FORM, folder).distinct().collect()
        forms, request = sorted({row[0] for row in found}), request.for_files(row[1] for row in found)
        records = records if self.retries_in_place else quarantined.renumbered(records, block)
        parts = [no_rows(spark, request), *quarantined.read_again(records, forms, request)]
        parts += [self.reader.read_again(records.where(F.col(FORM) == AVRO), request)] if AVRO in forms else []
        rows = self._parse(union(parts))
        if PARSED in forms:
            columns = StructType([f for f in self.output_schema(spark) if f.name not in (*BOOKKEEPING, *request.added)])
            parse = json_parser(Request(columns, ReadOptions(), request.added))
            as_parsed = parse(records.where(F.col(FORM) == PARSED))
            rescued = F.get_json_object(RECORD, f"$.{RESCUED}")
            rows = union([rows, as_parsed.withColumns({RESCUED: rescued, FORM: F.lit(PARSED)})])
        return rows

    def take(self, rows: DataFrame, *, are_lines: bool) -> Output:
        """Ingests `rows` as if they had landed in one file. With `are_lines`, they are JSON in the column `value`."""
        lines = rows if are_lines else rows.select(as_json(*rows.columns).alias("value"))
        place = {SOURCE_FILE: F.lit("inputs"), SEQUENCE: F.monotonically_increasing_id()}
        place |= {name: F.from_json("value", f"{name} {type_}")[name] for name, type_ in self.reader.columns.items()}
        place |= {DELETED: F.lit(False)} if self.request.tombstone_key else {}
        records = lines.coalesce(1).withColumns({REASON: F.lit(None).cast("string"), **place})
        return self.ingest(json_parser(self.request)(records), self._first_intake)

    @property
    def _first_intake(self) -> Intake:
        return Intake(Progress(self.version, self.shape), datetime.now(UTC))

    def _details(self, named: Naming) -> tuple[object, ...]:
        schema = words_in(self.schema) if isinstance(self.schema, str) else self.schema.json()
        return (*super()._details(named), schema, repr(self.reader), self.reader.options.decimal_handling)

    def _request(self, plain: Request) -> Request:
        return plain

    def _parse(self, rows: DataFrame) -> DataFrame:
        if self.parse is None:
            return rows
        inputs = self.inputs_of_columns(rows.sparkSession) if self.envelope else {}
        rows, schema = parse_rows(self.parse, rows, self.request, inputs, is_checked=not self.is_unchecked)
        self._check_parsed(schema, result_of(self.parse))
        return rows

    def _screen(self, rows: DataFrame, intake: Intake) -> Output:
        labels = {REASON: F.coalesce(REASON, *self._faults(intake)), **_labels(self.request)}
        rows, measures = rows.withColumns(labels).drop(FORM), self._measures(intake)
        rules = [replace(rule, spares_deletes=DELETED in self.request.added) for rule in self.expectations]
        screened = Screened(rows, rules, event_time=self.event_time, measures=measures, can_retry=True)
        return self._output(screened, intake)

    @abstractmethod
    def _check_parsed(self, schema: StructType, where: str) -> None: ...

    @abstractmethod
    def _faults(self, intake: Intake) -> list[Column]:
        """Returns a column for each check of a readable row: the reason to reject the row, or null if it passes."""

    def _measures(self, intake: Intake) -> Sequence[Column]:
        return ()

    @abstractmethod
    def _output(self, screened: Screened, intake: Intake) -> Output: ...


@built_once
def _labels(request: Request) -> dict[str, Column]:
    offset = [F.col(KAFKA)["offset"]] if KAFKA in request.added else []
    origin = F.concat_ws("@", SOURCE_FILE, *offset)
    return {ORIGIN: origin, RECORD: F.make_valid_utf8(RECORD), RETRY: quarantined.note(request)}


def reading(reader: Reader, schema: str | StructType, parse: Parse | None, expect: Expect | None) -> dict[str, Any]:
    """Checks the arguments that all ingested tables take, and returns them as fields of an `Ingested`."""
    if not isinstance(reader, Reader):
        raise DeclarationError(f'It reads {reader!r}. Wrap a folder as lh.Files("orders"), or a topic in lh.Kafka.')
    parse = None if parse is None else function_of(parse, (), takes_rows=True)
    require_undeclared(schema, [*BOOKKEEPING, REASON, RECORD, ORIGIN, FORM, RETRY, INPUT])
    rules = expectations(expect, on_arrival=True)
    own: dict[str, Any] = {"reader": reader, "schema": schema, "parse": parse, "expectations": rules}
    own |= {"root": Apply(function=parse)} if parse else {}
    return own | {"has_quarantine": True, "makes_temporary_views": names_views(parse)}


def declared_types(schema: str | StructType) -> dict[str, str]:
    """Returns each column's type by name. It needs no Spark, so a mistake shows when the definitions load."""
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


def require_undeclared(schema: str | StructType, added: Sequence[str]) -> None:
    for name in declared_types(schema).keys() & set(added):
        raise DeclarationError(f"The schema declares {name}, which lakehouse adds by itself. Leave it out.")


def require_declared(schema: str | StructType, wanted: Sequence[str], what: str) -> None:
    declared = list(declared_types(schema))
    for name in wanted:
        if name not in declared:
            raise DeclarationError(f"{what} names {name}, which the schema lacks.{did_you_mean(name, declared)}")
