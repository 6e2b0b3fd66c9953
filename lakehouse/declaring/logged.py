"""What `lh.latest` and `lh.history` share: they read a log of changes, and fold it by key."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.declaring.folding import IS_DELETE, Fold
from lakehouse.declaring.fragments import row_expression
from lakehouse.declaring.ingested import Ingested, require_declared
from lakehouse.declaring.options import a_table, names
from lakehouse.declaring.table import Frames, Input, Keyed, Naming, Output, Table
from lakehouse.declaring.user_code import blaming, require_columns, require_event_time, require_key
from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.querying.nodes import Columns
from lakehouse.spark.columns import ADDED_COLUMNS, CHANGED_AT, DELETED, LOG_POSITION, ORIGIN, REASON, SOURCE_FILE, col
from lakehouse.spark.failures import explain

LOG = "log"


def logged(
    log: Table, key: str | Sequence[str], order_by: str | Sequence[str] | None, deleted_when: str | None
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
    return {"inputs": {LOG: Input(log)}, "key": key, "order_by": order, "deleted_when": deleted_when}


def require_in_log(log: Table, columns: Sequence[str], what: str) -> None:
    """Checks the names when the definitions load, if the log declares its columns."""
    if isinstance(log, Ingested) and log.parse is None:
        own = (DELETED, LOG_POSITION, CHANGED_AT) if log.envelope else ()
        require_declared(log.schema, [name for name in columns if name not in own], what)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Logged(Keyed, ABC):
    order_by: Sequence[str]
    """Empty for the default, which depends on the log's columns."""

    deleted_when: str | None
    has_quarantine: bool = True
    passes_columns = True

    def columns_given(self, reads: Mapping[str, Columns]) -> Columns:
        return Columns([column for column in reads[LOG].known if column.name != DELETED])

    @property
    def has_memory(self) -> bool:
        return True

    @property
    def log(self) -> Table:
        return self.inputs[LOG].table

    @abstractmethod
    def fold(self, changes: StructType) -> Fold: ...

    def changes_in(self, rows: DataFrame) -> DataFrame:
        """Turns rows of the log into what `Fold.apply` takes: it marks the deletes, and those that cannot be placed."""
        schema = rows.schema
        with blaming(self):
            if self._comes_from_debezium:
                self._require_envelope(schema)
            require_key(schema, self.key, "key", self.log.name)
            require_key(schema, order := self._order(schema), "order_by", self.log.name)
            deleted = self.deleted_when or (DELETED if DELETED in schema.names else "false")
            reason = F.coalesce(*(F.when(col(name).isNull(), f"{name} is null") for name in (*self.key, *order)))
            origin = F.col(SOURCE_FILE) if SOURCE_FILE in schema.names else F.lit(self.log.name)
            own = (col(name) for name in schema.names if name not in (*ADDED_COLUMNS, DELETED))
            labels = F.expr(deleted).eqNullSafe(True).alias(IS_DELETE), reason.alias(REASON), origin.alias(ORIGIN)
            try:
                changes = rows.select(*own, *labels)
                _ = changes.schema
            except AnalysisException as error:
                raise LakehouseError(f"deleted_when does not fit {self.log.name}: {explain(error)}") from None
        return changes

    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        changes = self.changes_in(frames[LOG])
        rows = self.fold(changes.schema).apply(changes, changes.schema).rows
        if self.event_time:
            with blaming(self):
                require_event_time(rows.schema, self.event_time, self.log.name)
        return Output(rows)

    @property
    def _comes_from_debezium(self) -> bool:
        return bool(self.log.grain) and any(isinstance(s, Ingested) and s.envelope for s in self.log.sources)

    def _require_envelope(self, schema: StructType) -> None:
        """Raises if a table between Debezium and this one has dropped what the defaults need."""
        require_columns(schema, [LOG_POSITION] * (not self.order_by), "The default of order_by", self.log.name)
        require_columns(schema, [DELETED] * (not self.deleted_when), "The default of deleted_when", self.log.name)

    def _order(self, schema: StructType) -> Sequence[str]:
        return self.order_by or [LOG_POSITION if LOG_POSITION in schema.names else self.log.event_time or ""]

    def _shape(self, named: Naming) -> dict[str, object]:
        changes = {"order_by": list(self.order_by), "deleted_when": self.deleted_when}
        return {"kind": self.kind, "key": sorted(self.key), **changes, "event_time": self.event_time}
