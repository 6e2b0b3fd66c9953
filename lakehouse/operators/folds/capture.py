"""What a fold must know of a database's log: where each change belongs, and when the log cannot give right rows."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, StructField

from lakehouse.column_names import CHANGED_AT, DEBEZIUM, LOG_POSITION, quote
from lakehouse.operators.folds.closings import Closing
from lakehouse.readers.changes.placeholders import may_arrive_as_null
from lakehouse.readers.changes.positions import REMOVAL, SNAPSHOT_ROW, TRANSACTION_UNIT, WRITE
from lakehouse.spark.columns import col, to_json

ARRIVAL = "_arrival"
"""A change's `_sequence` in the log. It is null for a stored row, and such a row came before those that have one."""

HELD_IN = "_held_in"
"""Where a change that was folded before is stored. It is null for one that is read from the log."""

_RESTARTED = "_restarted"

# PostgreSQL stores a value apart from its row, and leaves it out of the log, when the row has over about 2 KB.
_LARGE_ARRAY, _LARGE_JSON = 32, 500
_UNCHECKED = "If the rows are right as they are, say so with unchecked=True."


def with_kind(position: Column, kind: int) -> Column:
    return position - position % 10 + kind


@dataclass(frozen=True)
class Capture:
    log: str
    key: Sequence[str]
    order_by: Sequence[str]
    closings: Sequence[Closing]
    is_checked: bool
    doubts_key: bool
    """Whether the key may well not be the primary key, and all of each key's past is known."""

    @property
    def is_removal(self) -> Column:
        """Whether the database has deleted the row, whatever `deleted_when` says."""
        return (F.col(LOG_POSITION) % 10 == REMOVAL) | F.col(LOG_POSITION).isNull()

    @property
    def place(self) -> list[Column]:
        """What orders a key's changes. Those at one position tie, whether they write or delete."""
        position = F.col(LOG_POSITION)
        tied = F.when(position % 10 == REMOVAL, with_kind(position, WRITE)).otherwise(position)
        order = [tied if name == LOG_POSITION else col(name) for name in self.order_by]
        return [*self.stretch, *order]

    @property
    def stretch(self) -> list[Column]:
        """What is equal for changes that have no closing between them."""
        return [self._closings_passed] if self.closings else []

    def placed(self, changes: DataFrame) -> DataFrame:
        """Places the changes that do not say where they belong after those of their key that arrived before them."""
        position, facts = F.col(LOG_POSITION), F.col(DEBEZIUM)
        names = list(dict.fromkeys([*self.order_by, LOG_POSITION]))
        earlier = self._of_key.orderBy(ARRIVAL).rowsBetween(Window.unboundedPreceding, -1)
        found = {
            "_last": F.max(F.when(position.isNotNull(), F.struct(*map(col, names)))).over(earlier),
            "_snapshot": F.max(F.when(position % 10 == SNAPSHOT_ROW, position)).over(earlier),
            "_furthest": F.max(position).over(earlier),
            "_newest": F.max(F.when(position.isNotNull(), F.col(CHANGED_AT))).over(earlier),
        }
        # The first transaction that is streamed may have begun before the snapshot, and so have lower positions.
        snapshot = F.greatest(F.col("_snapshot"), self._last_closing(self._arrived_after))
        is_early = facts["in_first_transaction"] & (position < snapshot)
        moved = F.when(is_early, _transaction(snapshot) + position % _exactly(TRANSACTION_UNIT)).otherwise(position)
        # A tombstone has no position, and a delete may have only its key.
        values = {name: F.coalesce(col(name), F.col("_last")[name]) for name in names}
        values[LOG_POSITION] = F.coalesce(moved, with_kind(F.col("_furthest"), REMOVAL)).cast("decimal(38,0)")
        changes = changes.withColumns(found).withColumns(values).withColumn(_RESTARTED, self._has_restarted)
        return changes.drop(*found).dropna(subset=list(map(quote, names)))

    def closed_at(self, rank: str) -> Column:
        """The time of the closing that ends a change's row before its key's next change does, if there is one."""
        if not self.closings:
            return F.lit(None).cast("timestamp")
        closing, in_order = F.get(self._closings, self._closings_passed), self._of_key.orderBy(rank)
        following = F.lead(LOG_POSITION).over(in_order)
        # A row that is in a snapshot has that snapshot's position, and goes on.
        is_closed = following.isNull() | (following > closing["position"])
        return F.when(is_closed, F.timestamp_micros(closing["micros"]))

    def guarded(self, is_shown: Column, rank: str, fields: Sequence[StructField]) -> Column:
        """Gives `is_shown`, or fails the query if the log shows that the rows would be wrong."""
        if not self.is_checked:
            return is_shown
        where = F.concat(F.lit(f"In {self.log}, at the {LOG_POSITION} "), F.col(LOG_POSITION).cast("string"))
        faults = [
            F.when(test, F.concat(where, F.lit(f", {cause} Nothing was changed. {advice} {_UNCHECKED}")))
            for test, cause, advice in self._faults(is_shown, rank, fields)
        ]
        return F.coalesce(*(F.when(fault.isNotNull(), F.raise_error(fault)) for fault in faults), is_shown)

    def _faults(self, is_shown: Column, rank: str, fields: Sequence[StructField]) -> Iterator[tuple[Column, str, str]]:
        facts, in_order = F.col(DEBEZIUM), self._of_key.orderBy(rank)
        lacks_old_row = (facts["op"] == "u") & ~facts["has_before"]
        yield (
            F.col(_RESTARTED),
            "a change is newer than those before it and has a lower position. So the database's positions have started "
            "again, as after a failover or MongoDB's second snapshot, and new changes would lose to old ones.",
            "Take a new snapshot into a new topic or folder, and read that with a new source.",
        )
        if self.doubts_key:
            # For a NOT NULL column that a delete lacks, Debezium sends an empty text or a zero.
            is_blank = F.array(*(col(name).cast("string").isin("", "0") for name in self.key))
            is_bare_delete = (facts["op"] == "d") & F.array_contains(is_blank, True)
            last_held = F.max(F.when(F.col(HELD_IN).isNotNull(), F.col(rank))).over(self._of_key)
            is_first = F.lag(self.is_removal, 1, True).over(in_order) & ~(last_held > F.col(rank)).eqNullSafe(True)
            yield (
                is_first & ((lacks_old_row & ~self.is_removal) | is_bare_delete),
                f"a change lacks its old row, and no earlier change has its {', '.join(self.key)}. So that seems not "
                "to be the primary key, and the row would stay under its old value too.",
                "Name the primary key as key=, or give the database's table REPLICA IDENTITY FULL and a new source.",
            )
        for field in filter(may_arrive_as_null, fields):
            value = col(field.name)
            is_array = isinstance(field.dataType, ArrayType)
            is_large = F.size(value) >= _LARGE_ARRAY if is_array else F.length(to_json(value)) >= _LARGE_JSON
            may_be_left_out = (lacks_old_row & value.isNull()).eqNullSafe(True)
            was_large = F.last(F.when(~may_be_left_out, is_large.eqNullSafe(True)), True).over(in_order)
            yield (
                is_shown & may_be_left_out & was_large,
                f"a large {field.name} became null. For that type, Debezium also sends null if the value is unchanged.",
                "Give the database's table REPLICA IDENTITY FULL, and then a new snapshot.",
            )

    @property
    def _has_restarted(self) -> Column:
        """Whether a change came later, and is newer, than one with a greater position. A late copy is not newer."""
        position, time = F.col(LOG_POSITION), F.col(CHANGED_AT)
        furthest = F.when(time > F.col("_newest"), F.col("_furthest"))
        closing = self._last_closing(lambda each: self._arrived_after(each) & (F.unix_micros(time) > each["micros"]))
        is_behind = _transaction(position) < _transaction(F.greatest(furthest, closing))
        return F.col(DEBEZIUM)["has_time"] & (position > 0) & is_behind

    @property
    def _of_key(self) -> WindowSpec:
        return Window.partitionBy(*map(col, self.key))

    @property
    def _closings(self) -> Column:
        listed = json.dumps([closing._asdict() for closing in self.closings])
        return F.from_json(F.lit(listed), "array<struct<position: decimal(38,0), micros: bigint, arrival: bigint>>")

    @property
    def _closings_passed(self) -> Column:
        return F.size(F.filter(self._closings, lambda each: each["position"] <= F.col(LOG_POSITION)))

    def _last_closing(self, test: Callable[[Column], Column]) -> Column:
        """The position of the last closing that passes a test."""
        if not self.closings:
            return F.lit(None).cast("decimal(38,0)")
        return F.array_max(F.filter(self._closings, test)["position"])

    @staticmethod
    def _arrived_after(closing: Column) -> Column:
        return F.col(ARRIVAL) > closing["arrival"]


def _transaction(position: Column) -> Column:
    return position - position % _exactly(TRANSACTION_UNIT)


def _exactly(number: int) -> Column:
    return F.expr(f"{number}BD")
