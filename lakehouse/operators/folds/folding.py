"""Folds a log of changes into the rows of a keyed table, however late they arrive and however many copies.

The table's rows and its memory together hold every change that a later one may need, so the log is read only once.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from lakehouse.column_names import DEBEZIUM, DELETED, ORIGIN, REASON, VALID_FROM, VALID_TO
from lakehouse.declaring.table import KeyedRows
from lakehouse.operators.folds.capture import ARRIVAL, HELD_IN, Capture
from lakehouse.readers.changes.debezium import COLUMNS
from lakehouse.readers.changes.placeholders import placeholder_test
from lakehouse.readers.quarantined import RETRY_COLUMN
from lakehouse.spark.columns import as_json, col
from lakehouse.spark.evaluation import Transform
from lakehouse.spark.types import canonical, sortable

IS_DELETE = "_is_delete"
REMEMBERED = "_remembered"
"""Marks a change that the memory already has."""

_GAPS, _PLACE, _RANK, _CLOSED_AT, _SHOWN, _NEEDED = "_gaps", "_place", "_rank", "_closed_at", "_shown", "_needed"
_TABLE, _MEMORY = "table", "memory"

Gaps = dict[str, Column]
"""For each column that may have Debezium's placeholder, the test for it."""


def from_table(rows: DataFrame) -> DataFrame:
    return rows.withColumn(HELD_IN, F.lit(_TABLE))


def from_memory(changes: DataFrame) -> DataFrame:
    return changes.withColumn(HELD_IN, F.lit(_MEMORY))


@dataclass(frozen=True)
class Fold(ABC):
    key: Sequence[str]
    order_by: Sequence[str]
    capture: Capture | None = None
    """For a log from Debezium."""

    deleted_when: Column | None = None
    """Judges the changes that the table and its memory hold. Without it, they keep the verdict that they have."""

    def apply(self, changes: DataFrame, schema: StructType, keep: Transform = lambda rows: rows) -> KeyedRows:
        """Folds all that is known of some keys. `schema` is that of a change, which may have a `_reason`.

        `keep` is given the frame from which both the table's rows and its memory's come.
        """
        fields = [field for field in schema if field.name not in (IS_DELETE, REASON, ORIGIN, ARRIVAL, DEBEZIUM)]
        names, has_arrival = [field.name for field in fields], ARRIVAL in schema.names
        tests = ((f, placeholder_test(f)) for f in fields if self.capture and f.name not in self.key)
        gaps = {field.name: test for field, test in tests if test is not None}
        rejected = None
        if REASON in schema.names:
            rejected = self._rejected(changes, names, gaps if DEBEZIUM in schema.names else {})
            changes = changes.where(F.col(REASON).isNull())

        own = self._labelled(changes, names, gaps)
        placed = (self.capture.placed(own) if self.capture else own).withColumn(_PLACE, self._place)
        distinct = self._without_copies(placed, fields) if has_arrival else placed
        folded, added = self._fold(self._ranked(distinct, fields, gaps), fields, gaps)
        if self.capture:
            folded = folded.withColumn(_SHOWN, self.capture.guarded(F.col(_SHOWN), _RANK, fields))
        # A stored row says neither which values it inherited, nor when it arrived among the changes in its place.
        is_held = F.col(_SHOWN) & (F.col(_GAPS) == 0)
        if has_arrival:
            is_held &= F.count_if(F.col(_NEEDED) | F.col(HELD_IN).eqNullSafe(_MEMORY)).over(self._of_place) == 1
        is_remembered = (F.col(_NEEDED) & ~is_held & ~F.col(REMEMBERED)).alias(_NEEDED)
        labels = [IS_DELETE, ARRIVAL] if has_arrival else [IS_DELETE]
        inherited = [f"_given{index}" for index in range(len(gaps))]
        folded = folded.select(*map(col, [*names, *added, *labels, *inherited]), _SHOWN, is_remembered)
        folded = keep(folded.where(f"{_SHOWN} OR {_NEEDED}"))
        shown = folded.where(_SHOWN).select(*(_filled(name, gaps).alias(name) for name in names), *added)
        return KeyedRows(shown, folded.where(_NEEDED).select(*map(col, [*names, *labels])), rejected)

    @abstractmethod
    def _fold(self, ranked: DataFrame, fields: Sequence[StructField], gaps: Gaps) -> tuple[DataFrame, Sequence[str]]:
        """Marks the changes that are `_shown` as rows and those `_needed` later. Names the columns that rows gain."""

    @property
    def _of_key(self) -> WindowSpec:
        return Window.partitionBy(*map(col, self.key))

    @property
    def _of_place(self) -> WindowSpec:
        return self._of_key.orderBy(_PLACE).rangeBetween(Window.currentRow, Window.currentRow)

    @property
    def _place(self) -> Column:
        parts = self.capture.place if self.capture else map(col, self.order_by)
        return F.struct(*(part.alias(f"_{index}") for index, part in enumerate(parts)))

    @property
    def _is_removal(self) -> Column:
        return self.capture.is_removal if self.capture else F.col(IS_DELETE).eqNullSafe(True)

    def _rejected(self, changes: DataFrame, names: Sequence[str], gaps: Gaps) -> DataFrame:
        """The changes that cannot be placed, and those that count but lack a value for good."""
        lost = "is null in this table, since the log left it out of a new row, as it does when a primary key changes"
        is_new = F.col(DEBEZIUM)["op"].eqNullSafe("c")  # Spark fails to push an AND with a null down to Iceberg.
        reasons = (F.when(test & is_new, f"{name} {lost}") for name, test in gaps.items())
        labels = {"reason": F.coalesce(REASON, *reasons), "origin": F.col(ORIGIN), "record": as_json(*names)}
        labels[RETRY_COLUMN] = as_json(*self.key)
        return changes.select(*(value.alias(name) for name, value in labels.items())).where("reason IS NOT NULL")

    def _labelled(self, changes: DataFrame, names: Sequence[str], gaps: Gaps) -> DataFrame:
        """Gives every change all the labels, whether it comes from the log, the table or its memory."""
        labels = {IS_DELETE: "boolean", REMEMBERED: "boolean", HELD_IN: "string", ARRIVAL: "bigint"}
        labels |= {DEBEZIUM: COLUMNS[DEBEZIUM]} if self.capture else {}
        if lacking := labels.keys() - changes.columns:
            changes = changes.withColumns({name: F.lit(None).cast(labels[name]) for name in sorted(lacking)})
        is_delete = F.col(IS_DELETE)
        if self.deleted_when is not None:
            changes = changes.withColumn(DELETED, self._is_removal)
            is_delete = F.when(F.col(HELD_IN).isNull(), is_delete).otherwise(self.deleted_when)
        values = {name: F.col(name) for name in labels} | {
            IS_DELETE: is_delete.eqNullSafe(True),
            REMEMBERED: F.col(REMEMBERED).eqNullSafe(True),
            _GAPS: reduce(add, (test.cast("int") for test in gaps.values()), F.lit(0)),
        }
        return changes.select(*map(col, names), *(value.alias(name) for name, value in values.items()))

    def _without_copies(self, changes: DataFrame, fields: Sequence[StructField]) -> DataFrame:
        """Keeps the copy of a change that arrived last, and drops a stored row whose change the memory has."""
        same = F.struct(_PLACE, IS_DELETE, *map(sortable, fields))
        in_order = self._of_key.orderBy(_PLACE, IS_DELETE, *map(sortable, fields), ARRIVAL, REMEMBERED)
        is_copy = same.eqNullSafe(F.lead(same).over(in_order))
        is_origin = F.col(HELD_IN).eqNullSafe(_MEMORY) & (F.col(ARRIVAL).isNotNull() | (F.col(_GAPS) > 0))
        has_origin = F.col(HELD_IN).eqNullSafe(_TABLE) & F.bool_or(is_origin).over(self._of_place)
        return changes.withColumn("_is_copy", is_copy | has_origin).where("NOT _is_copy")

    def _ranked(self, changes: DataFrame, fields: Sequence[StructField], gaps: Gaps) -> DataFrame:
        """Ranks each key's changes, and finds the values for their placeholders."""
        # Where arrival does not tell changes apart, only the greatest by value counts.
        # A stored row may have had its placeholders filled in, so the original change wins such a tie.
        ties = [F.col(_GAPS), ~F.col(IS_DELETE), *map(sortable, fields), F.col(REMEMBERED)]
        in_order, turn = self._of_key.orderBy(_PLACE, ARRIVAL, *ties), F.struct(_PLACE, ARRIVAL)
        columns = {_RANK: F.row_number().over(in_order), "_next": F.lead(turn).over(in_order)}
        ranked = changes.withColumns(columns).where(~turn.eqNullSafe(F.col("_next")))
        # A value is not inherited across the removal of its row, or across a closing.
        life = [*map(col, self.key), *(self.capture.stretch if self.capture else ())]
        so_far, is_removal = Window.partitionBy(*life).orderBy(_RANK), self._is_removal
        values = {name: F.struct(F.when(~is_removal, col(name)).alias("value")) for name in gaps}
        given = (F.when(~test | is_removal, values[name]) for name, test in gaps.items())
        found = {f"_given{index}": F.last(value, True).over(so_far) for index, value in enumerate(given)}
        closed_at = self.capture.closed_at(_RANK) if self.capture else F.lit(None).cast("timestamp")
        return ranked.withColumns({**found, _CLOSED_AT: closed_at})


def _filled(name: str, gaps: Gaps) -> Column:
    """A column with each placeholder's value, which is null if no change has given one."""
    return F.col(f"_given{list(gaps).index(name)}")["value"] if name in gaps else col(name)


@dataclass(frozen=True)
class LastChange(Fold):
    """Shows each key's last change, unless that is a delete or a closing has ended its row."""

    def _fold(self, ranked: DataFrame, fields: Sequence[StructField], gaps: Gaps) -> tuple[DataFrame, Sequence[str]]:
        rank, is_open = F.col(_RANK), F.col(_CLOSED_AT).isNull()
        givers = [F.max(F.when(~test | self._is_removal, rank)).over(self._of_key) for test in gaps.values()]
        last = F.max(rank).over(self._of_key)
        marks = {
            _SHOWN: (rank == last) & ~F.col(IS_DELETE) & is_open,
            _NEEDED: rank.isin(last, *givers).eqNullSafe(True) & is_open,
        }
        return ranked.withColumns(marks), ()


@dataclass(frozen=True, kw_only=True)
class Versions(Fold):
    """Shows a row for each run of changes that agree in the tracked columns, with the values of the last."""

    time: str
    track: Sequence[str]

    def _fold(self, ranked: DataFrame, fields: Sequence[StructField], gaps: Gaps) -> tuple[DataFrame, Sequence[str]]:
        in_order, closed_at = self._of_key.orderBy(_RANK), F.col(_CLOSED_AT)
        tracked = (canonical(_filled(f.name, gaps), f.dataType).alias(f.name) for f in fields if f.name in self.track)
        state = F.when(~F.col(IS_DELETE), F.struct(F.lit(True), *tracked))
        # A time that goes back counts as the one before it, so that no version ends before it begins.
        timed = ranked.withColumns({"_state": state, "_time": F.max(col(self.time)).over(in_order)})
        before = F.lag(F.when(closed_at.isNull(), F.col("_state"))).over(in_order)
        after, next_time = (F.lead(name).over(in_order) for name in ("_state", "_time"))
        end = F.least(next_time, F.when(closed_at.isNotNull(), F.greatest("_time", closed_at)))
        is_last = ~F.col("_state").eqNullSafe(after) | closed_at.isNotNull()
        bounded = timed.withColumns({"_opens": ~F.col("_state").eqNullSafe(before), _SHOWN: is_last, VALID_TO: end})
        start = F.last(F.when(F.col("_opens"), F.col("_time")), True).over(in_order)
        # A late change may fall between any two, so all are needed.
        marks = {VALID_FROM: start, _SHOWN: F.col(_SHOWN) & ~F.col(IS_DELETE), _NEEDED: F.lit(True)}
        return bounded.withColumns(marks), (VALID_FROM, VALID_TO)
