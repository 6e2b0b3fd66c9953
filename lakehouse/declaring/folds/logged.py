"""What `lh.latest` and `lh.history` share: they read a log of changes, and fold it by key."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.declaring.code.user_code import blaming, require_columns, require_event_time, require_key
from lakehouse.declaring.folds.between import require_every_change
from lakehouse.declaring.folds.capture import ARRIVAL, Capture
from lakehouse.declaring.folds.closings import Closing, closings_in
from lakehouse.declaring.folds.folding import IS_DELETE, Fold
from lakehouse.declaring.folds.moved_keys import with_moves
from lakehouse.declaring.fragments import require_repeatable_over, row_expression
from lakehouse.declaring.options import a_table, names
from lakehouse.declaring.sources.ingested import Ingested, declared_types, require_declared
from lakehouse.declaring.sources.lineage import Inputs
from lakehouse.declaring.table import Frames, Input, Keyed, Naming, Output, Table
from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.spark.columns import (
    ADDED_COLUMNS,
    CHANGED_AT,
    DEBEZIUM,
    DELETED,
    LOG_POSITION,
    ORIGIN,
    REASON,
    SEQUENCE,
    SOURCE_FILE,
    col,
)
from lakehouse.spark.failures import explain
from lakehouse.sql.columns import Columns
from lakehouse.sql.parsing import words_in

LOG = "log"


def logged(
    log: Table,
    key: str | Sequence[str],
    order_by: str | Sequence[str] | None,
    deleted_when: str | None,
    unchecked: bool,
) -> dict[str, Any]:
    """Checks the arguments that both kinds take, and returns them as fields of a `Logged`."""
    log, key = a_table(log, "The log"), names(key, "key", required=True)
    order = () if order_by is None else names(order_by, "order_by", required=True)
    if not (order or log.event_time):
        raise DeclarationError(f"{log.name} has no event time, so give the columns that order its changes: order_by=.")
    if not (deleted_when is None or (isinstance(deleted_when, str) and deleted_when.strip())):
        raise DeclarationError(f"deleted_when is {deleted_when!r}. Give a SQL condition, such as \"op = 'D'\".")
    if deleted_when is not None:
        row_expression(deleted_when, "deleted_when")
    require_in_log(log, key, "key")
    require_in_log(log, order, "order_by")
    if (source := _unfolded_source(log)) and not unchecked:
        require_every_change(log, source)
    return {"inputs": {LOG: Input(log)}, "key": key, "order_by": order, "deleted_when": deleted_when}


def require_in_log(log: Table, columns: Sequence[str], what: str) -> None:
    """Checks the names when the definitions load, if the log declares its columns."""
    if isinstance(log, Ingested) and log.parse is None:
        own = (DELETED, LOG_POSITION, CHANGED_AT) if log.envelope else ()
        require_declared(log.schema, [name for name in columns if name not in own], what)


def _unfolded_source(log: Table) -> Ingested | None:
    """A source with an envelope whose changes flow into `log` before anything has folded them."""
    reached = [log]
    for table in reached:
        if isinstance(table, Ingested) and table.envelope:
            return table
        if not isinstance(table, Logged):
            reached += (read for read, _ in table.inputs.values() if read not in reached)
    return None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Logged(Keyed, ABC):
    order_by: Sequence[str]
    """Empty for the default, which depends on the log's columns."""

    deleted_when: str | None
    has_quarantine: bool = True
    passes_columns = True
    passes_added_columns = True
    keeps_every_change: ClassVar[bool] = False

    def columns_given(self, reads: Mapping[str, Columns]) -> Columns:
        return Columns([column for column in reads[LOG].known if column.name != DELETED])

    @property
    def has_memory(self) -> bool:
        return True

    @property
    def oldest_revision(self) -> int:
        return 1

    @property
    def log(self) -> Table:
        return self.inputs[LOG].table

    @cached_property
    def debezium_source(self) -> Ingested | None:
        return _unfolded_source(self.log)

    @property
    def can_judge_held_changes(self) -> bool:
        """Whether `deleted_when` reads only columns that the table and its memory keep."""
        return {word.strip("`").lower() for word in words_in(self.deleted_when or "")}.isdisjoint(ADDED_COLUMNS)

    def fold(self, changes: DataFrame, closings: Sequence[Closing], *, knows_past: bool = True) -> Fold:
        """`changes` come from `changes_in`. Without `knows_past`, a key's first changes may be gone."""
        schema, capture = changes.schema, None
        order = self._order(schema)
        if (source := self.debezium_source) and self._is_captured(schema):
            # Tables list their primary key first, and nothing else in a log says what it is.
            first, inputs = next(iter(declared_types(source.schema))), self._inputs(changes.sparkSession)
            has_first = any(first in inputs[name].names for name in self.key if name in inputs)
            doubts_key = knows_past and not has_first
            capture = Capture(self.log.name, self.key, order, closings, not self.is_unchecked, doubts_key)
        deleted_when = self._is_delete(schema, has_flag=True) if self.can_judge_held_changes else None
        return self._fold(schema, key=self.key, order_by=order, capture=capture, deleted_when=deleted_when)

    def closings_in(
        self, rows: DataFrame, known: Iterable[Closing] = (), *, has_several_tables: bool = False
    ) -> Sequence[Closing]:
        """The closings that it needs, of those in the log's `rows` and those `known` from its past."""
        if not self.debezium_source:
            return []
        is_checked = not self.is_unchecked
        found = closings_in(rows, self.log.name, known, has_several_tables=has_several_tables, is_checked=is_checked)
        return found if self.keeps_every_change else found[-1:]

    def with_key(self, rows: DataFrame) -> DataFrame:
        """Leaves out truncates, which have no key, and gives a change of key a delete under the old one."""
        schema = rows.schema
        if not (self.debezium_source and {DEBEZIUM, DELETED, LOG_POSITION, *self.key} <= set(schema.names)):
            return rows
        stop = (
            f"In {self.log.name}, an update has changed {', '.join(self.key)}, whose old value cannot be read from it. "
            "Nothing was changed. Name the primary key as key=, or columns of text or integers that parse leaves alone."
        )
        changes = rows.where(~F.col(DEBEZIUM)["op"].eqNullSafe("t"))
        key, inputs = [schema[name] for name in self.key], self._inputs(rows.sparkSession)
        return with_moves(changes, key, inputs, "" if self.is_unchecked else stop)

    def changes_in(self, rows: DataFrame) -> DataFrame:
        """Turns rows from `with_key` into what a fold takes: it marks the deletes, and those that cannot be placed."""
        schema = rows.schema
        with blaming(self):
            if self.debezium_source:
                self._require_envelope(schema)
            require_key(schema, self.key, "key", self.log.name)
            require_key(schema, self._order(schema), "order_by", self.log.name)
            labels = {
                IS_DELETE: self._is_delete(schema, has_flag=DELETED in schema.names).eqNullSafe(True),
                REASON: self._reason(schema),
                ORIGIN: F.col(SOURCE_FILE) if SOURCE_FILE in schema.names else F.lit(self.log.name),
            }
            if SEQUENCE in schema.names and self.log.is_in_ingestion_order:
                labels[ARRIVAL] = F.col(SEQUENCE)
            if DEBEZIUM in schema.names:
                labels[DEBEZIUM] = F.col(DEBEZIUM)
            own = (col(name) for name in schema.names if name not in (*ADDED_COLUMNS, DELETED))
            try:
                changes = rows.select(*own, *(value.alias(name) for name, value in labels.items()))
                _ = changes.schema
                require_repeatable_over(rows, self.deleted_when)
            except AnalysisException as error:
                raise LakehouseError(f"deleted_when does not fit {self.log.name}: {explain(error)}") from None
        return changes

    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        changes = self.changes_in(self.with_key(frames[LOG]))
        rows = self.fold(changes, self.closings_in(frames[LOG])).apply(changes, changes.schema).rows
        if self.event_time:
            with blaming(self):
                require_event_time(rows.schema, self.event_time, self.log.name)
        return Output(rows)

    @abstractmethod
    def _fold(self, changes: StructType, **common: Any) -> Fold:
        """Makes its kind of fold, given the fields that all have."""

    def _inputs(self, spark: SparkSession) -> Mapping[str, Inputs]:
        return source.inputs_of_columns(spark) if (source := self.debezium_source) else {}

    def _is_captured(self, schema: StructType) -> bool:
        """Whether the changes are Debezium's, which an unchecked table between may have made something else of."""
        return bool(self.debezium_source) and {LOG_POSITION, CHANGED_AT} <= set(schema.names)

    def _require_envelope(self, schema: StructType) -> None:
        """Raises if a table between Debezium and this one has dropped what the defaults need."""
        if not self.order_by:
            require_columns(schema, [LOG_POSITION], "The default of order_by", self.log.name)
        if self._is_captured(schema) or not self.deleted_when:
            require_columns(schema, [DELETED], "The test for a delete", self.log.name)

    def _is_delete(self, schema: StructType, *, has_flag: bool) -> Column:
        """What the database has deleted is deleted, whatever else is."""
        if self.deleted_when is None:
            return F.col(DELETED) if has_flag else F.lit(False)
        is_delete = F.expr(self.deleted_when)
        return F.col(DELETED) | is_delete if self._is_captured(schema) else is_delete

    def _reason(self, schema: StructType) -> Column:
        keys = F.coalesce(*(F.when(col(name).isNull(), f"{name} is null") for name in self.key))
        order = F.coalesce(*(F.when(col(name).isNull(), f"{name} is null") for name in self._order(schema)))
        if not self._is_captured(schema):
            return F.coalesce(keys, order)
        if not self.is_unchecked:
            stop = (
                f"In {self.log.name}, a delete has no {' or '.join(self.key)}, so its row would stay. Nothing was "
                "changed. Name the primary key as key=, or give the database's table REPLICA IDENTITY FULL and a new "
                "source. If the key was null in the row itself, say so with unchecked=True."
            )
            is_lost = F.col(DELETED) & F.col(LOG_POSITION).isNotNull() & keys.isNotNull()
            keys = F.when(is_lost, F.raise_error(stop)).otherwise(keys)
        return F.coalesce(keys, F.when(~F.col(DELETED), order))  # A delete is placed by its arrival.

    def _order(self, schema: StructType) -> Sequence[str]:
        return self.order_by or [LOG_POSITION if LOG_POSITION in schema.names else self.log.event_time or ""]

    def _shape(self, named: Naming) -> dict[str, object]:
        changes = {"order_by": list(self.order_by), "deleted_when": self.deleted_when}
        return {"kind": self.kind, "key": sorted(self.key), **changes, "event_time": self.event_time}
