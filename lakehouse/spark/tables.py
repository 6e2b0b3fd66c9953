"""Pinned reads and branch writes. Spark never reads or writes a table's `main` by name."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto

from pyiceberg.table import Table
from pyiceberg.types import BooleanType
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.caching import cached_property
from lakehouse.column_names import DELETED, STORED_DELETED, quote
from lakehouse.errors import LostRace
from lakehouse.spark.columns import col
from lakehouse.spark.keys.sets import FILE, POSITION
from lakehouse.spark.stand_in import needs_stand_in, stand_in
from lakehouse.spark.types import converted_fields, readable_columns, to_spark, unreadable_columns

_DEFAULT_SHUFFLE_TASKS = 200
# Some REST catalogs call it a bad request when a commit to another branch came first, and Iceberg does not retry those.
_OVERTAKEN = re.compile("BadRequestException.*add snapshot with sequence number")


@contextmanager
def refusal_as_lost_race() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if _OVERTAKEN.search(str(error)):
            raise LostRace from error
        raise


class Writers(Enum):
    """Which tasks write a batch's files."""

    ONE = auto()
    AS_COMPUTED = auto()
    FEW = auto()
    """The tasks that computed the rows write them, coalesced to at most the number of tasks in a shuffle."""

    BY_PARTITION = auto()
    """The rows are shuffled by partition first. Otherwise every task might write a file in every partition."""


@dataclass(frozen=True)
class Tables:
    session: SparkSession
    catalog: str
    is_tiny: Callable[[int], bool] = lambda _: False
    """Whether the run itself may decode files of this many bytes."""

    @cached_property
    def shuffle_tasks(self) -> int:
        setting = self.session.conf.get("spark.sql.shuffle.partitions") or ""
        return int(setting) if setting.isdigit() else _DEFAULT_SHUFFLE_TASKS  # Some vendors allow "auto".

    def empty(self, table: Table) -> DataFrame:
        columns = [F.lit(None).cast(field.dataType).alias(field.name) for field in to_spark(table.schema())]
        return self.session.range(0).select(*columns).limit(0)

    def at(self, table: Table, snapshot_id: int | None, *, located: bool = False) -> DataFrame:
        """Reads the rows of one snapshot, in the table's current columns. `located` adds `FILE` and `POSITION`."""
        if snapshot_id is None:
            return self.empty(table)
        rows, snapshot = self._read(table, {"versionAsOf": snapshot_id}), table.snapshot_by_id(snapshot_id)
        location = [F.col("_file").alias(FILE), F.col("_pos").alias(POSITION)] if located else []
        if snapshot is None or snapshot.schema_id in (None, table.metadata.current_schema_id):
            return _as_declared(rows.select("*", *location) if located else rows, table)
        # Spark reads an old snapshot with the schema that it had then, so its columns are converted.
        then = table.schemas()[snapshot.schema_id or 0].fields
        return _as_declared(
            rows.select(*converted_fields(col, then, readable_columns(table.schema())), *location), table
        )

    def appended(self, table: Table, from_exclusive: int | None, to_inclusive: int | None) -> DataFrame:
        """Reads the rows that were appended between two snapshots. Iceberg skips every other kind of snapshot."""
        bounds = {"start-snapshot-id": from_exclusive, "end-snapshot-id": to_inclusive}
        return _as_declared(self._read(table, bounds), table)

    def write(self, rows: DataFrame, table: Table, branch: str, summary: Mapping[str, str], writers: Writers) -> None:
        """Appends to a branch. A stored column that `rows` lacks is null."""
        rows = self.conformed(rows, table)
        options = {f"snapshot-property.{key}": value for key, value in summary.items()}
        if writers is Writers.ONE:
            rows = rows.coalesce(1)
        elif writers is Writers.FEW:
            rows = rows.coalesce(self.shuffle_tasks)
        if writers is not Writers.BY_PARTITION:
            options["distribution-mode"] = "none"
        with refusal_as_lost_race():
            # The branch must be in the name: as an option it is ignored, and the rows go to main.
            rows.writeTo(self._branch(table, branch)).options(**options).append()

    def _read(self, table: Table, options: Mapping[str, int | None]) -> DataFrame:
        read, unread = self.session.read.options(**options), unreadable_columns(table.schema())
        # Iceberg's vectorized reader fails on some unreadable columns even when they are left out.
        if unread or _may_have_packed_booleans(table):
            read = read.option("vectorization-enabled", False)
        rows = read.load(stand_in(table), "iceberg") if needs_stand_in(table) else read.table(self.identifier(table))
        return rows.drop(*unread) if unread else rows

    def conformed(self, rows: DataFrame, table: Table, beside: Sequence[str] = ()) -> DataFrame:
        """Orders and casts `rows` to match the table's columns, and those `beside`. One that `rows` lacks is null."""
        columns = StructType([*to_spark(table.schema()), *(rows.schema[name] for name in beside)])
        present = {f.name.lower(): f.dataType.simpleString() for f in rows.schema}
        if [(f.name, f.dataType) for f in rows.schema] == [(f.name, f.dataType) for f in columns]:
            return rows
        stored = {field.name.lower(): field.dataType.simpleString() for field in columns}
        # A cast would pair the fields of a struct by position, so they are matched by name first.
        if any("struct<" in type_ and type_ != stored.get(name) for name, type_ in present.items()):
            rows = rows.to(StructType([field for field in columns if field.name.lower() in present]))
        values = ((col(f.name) if f.name.lower() in present else F.lit(None), f) for f in columns)
        return rows.select(*(value.cast(field.dataType).alias(field.name) for value, field in values))

    def _branch(self, table: Table, branch: str) -> str:
        return f"{self.identifier(table)}.{quote(f'branch_{branch}')}"

    def identifier(self, table: Table) -> str:
        return ".".join(map(quote, (self.catalog, *table.name())))


def _may_have_packed_booleans(table: Table) -> bool:
    """PyArrow writes booleans in a form that the vectorized reader lacks. Only Iceberg's Java signs its commits."""
    if "lakehouse.format" in table.properties or not any(f.field_type == BooleanType() for f in table.schema().fields):
        return False
    return not all(snapshot.summary and snapshot.summary["iceberg-version"] for snapshot in table.snapshots())


def _as_declared(rows: DataFrame, table: Table) -> DataFrame:
    is_renamed = any(field.name == STORED_DELETED for field in table.schema().fields)
    return rows.withColumnRenamed(STORED_DELETED, DELETED) if is_renamed else rows
