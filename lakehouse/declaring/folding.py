"""Folds a log of changes into the rows of a keyed table, whatever their order of arrival and however many copies.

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

from lakehouse.declaring.table import KeyedRows
from lakehouse.readers.debezium import placeholder_test
from lakehouse.readers.quarantined import RETRY_COLUMN
from lakehouse.spark.columns import ORIGIN, REASON, as_json, col
from lakehouse.spark.types import canonical, sortable

IS_DELETE = "_is_delete"
REMEMBERED = "_remembered"
"""Marks a change that the memory already has."""

_GAPS, _RANK, _SHOWN, _NEEDED = "_gaps", "_rank", "_shown", "_needed"


@dataclass(frozen=True)
class Fold(ABC):
    key: Sequence[str]
    order_by: Sequence[str]
    has_placeholders: bool = False
    """Whether a change may have Debezium's placeholder for a large value that it left unchanged."""

    def apply(self, changes: DataFrame, schema: StructType) -> KeyedRows:
        """Folds all that is known of some keys. `schema` is that of a change, which may have a `_reason`."""
        fields = [field for field in schema if field.name not in (IS_DELETE, REASON, ORIGIN)]
        names, rejected = [field.name for field in fields], None
        if REASON in schema.names:
            labels = {"reason": F.col(REASON), "origin": F.col(ORIGIN), "record": as_json(*names)}
            labels[RETRY_COLUMN] = as_json(*self.key)
            rejected = changes.where(F.col(REASON).isNotNull()).select(*(v.alias(n) for n, v in labels.items()))
            changes = changes.where(F.col(REASON).isNull())
        tests = ((f, placeholder_test(f)) for f in fields if self.has_placeholders and f.name not in self.key)
        gaps = {field.name: test for field, test in tests if test is not None}
        flags = (F.col(n).eqNullSafe(True) if n in changes.columns else F.lit(False) for n in (IS_DELETE, REMEMBERED))
        count = reduce(add, (test.cast("int") for test in gaps.values()), F.lit(0))
        own = changes.select(*map(col, names), *map(Column.alias, flags, (IS_DELETE, REMEMBERED)), count.alias(_GAPS))

        folded, added = self._fold(self._ranked(own, fields, gaps), fields, gaps)
        shown = folded.where(_SHOWN).select(*(_filled(name, gaps).alias(name) for name in names), *added)
        is_held = F.col(_SHOWN) & (F.col(_GAPS) == 0)
        remembered = folded.where(F.col(_NEEDED) & ~is_held & ~F.col(REMEMBERED)).select(*map(col, names), IS_DELETE)
        return KeyedRows(shown, remembered, rejected)

    @abstractmethod
    def _fold(
        self, ranked: DataFrame, fields: Sequence[StructField], gaps: dict[str, Column]
    ) -> tuple[DataFrame, Sequence[str]]:
        """Marks the changes that are `_shown` as rows and those `_needed` later. Names the columns that rows gain."""

    @property
    def _of_key(self) -> WindowSpec:
        return Window.partitionBy(*map(col, self.key))

    def _ranked(self, changes: DataFrame, fields: Sequence[StructField], gaps: dict[str, Column]) -> DataFrame:
        """Keeps one change for each place in a key's order, ranks them, and finds the values for their placeholders."""
        # Of changes in one place the greatest by value counts. A stored row with inherited values yields to its origin.
        ties = [F.col(_GAPS), ~F.col(IS_DELETE), *map(sortable, fields), F.col(REMEMBERED)]
        in_order, place = self._of_key.orderBy(*map(col, self.order_by), *ties), F.struct(*map(col, self.order_by))
        columns = {_RANK: F.row_number().over(in_order), "_next": F.lead(place).over(in_order)}
        ranked = changes.withColumns(columns).where(~place.eqNullSafe(F.col("_next")))
        # A value is not inherited across a delete. If no change gives one, the placeholder stays.
        given = {
            name: F.when(~test | F.col(IS_DELETE), F.struct(IS_DELETE, col(name).alias("value")))
            for name, test in gaps.items()
        }
        so_far = self._of_key.orderBy(_RANK)
        found = {f"_given{i}": F.last(value, True).over(so_far) for i, value in enumerate(given.values())}
        return ranked.withColumns(found) if found else ranked


def _filled(name: str, gaps: dict[str, Column]) -> Column:
    if name not in gaps:
        return col(name)
    given = F.col(f"_given{list(gaps).index(name)}")
    return F.when(~given[IS_DELETE], given["value"]).otherwise(col(name))


@dataclass(frozen=True)
class LastChange(Fold):
    """Shows each key's last change, unless that is a delete."""

    def _fold(
        self, ranked: DataFrame, fields: Sequence[StructField], gaps: dict[str, Column]
    ) -> tuple[DataFrame, Sequence[str]]:
        rank = F.col(_RANK)
        givers = [F.max(F.when(~test | F.col(IS_DELETE), rank)).over(self._of_key) for test in gaps.values()]
        last = F.max(rank).over(self._of_key)
        marks = {_SHOWN: (rank == last) & ~F.col(IS_DELETE), _NEEDED: rank.isin(last, *givers).eqNullSafe(True)}
        return ranked.withColumns(marks), ()


VALID_FROM, VALID_TO = "valid_from", "valid_to"


@dataclass(frozen=True, kw_only=True)
class Versions(Fold):
    """Shows a row for each run of changes that agree in the tracked columns, with the values of the last."""

    time: str
    track: Sequence[str]

    def _fold(
        self, ranked: DataFrame, fields: Sequence[StructField], gaps: dict[str, Column]
    ) -> tuple[DataFrame, Sequence[str]]:
        in_order = self._of_key.orderBy(_RANK)
        tracked = (canonical(_filled(f.name, gaps), f.dataType).alias(f.name) for f in fields if f.name in self.track)
        state = F.when(~F.col(IS_DELETE), F.struct(F.lit(True), *tracked))
        # A time that goes back counts as the one before it, so that no version ends before it begins.
        timed = ranked.withColumns({"_state": state, "_time": F.max(col(self.time)).over(in_order)})
        before, after = (neighbour("_state").over(in_order) for neighbour in (F.lag, F.lead))
        edges = {"_opens": ~F.col("_state").eqNullSafe(before), _SHOWN: ~F.col("_state").eqNullSafe(after)}
        bounded = timed.withColumns(edges | {VALID_TO: F.lead("_time").over(in_order)})
        start = F.last(F.when(F.col("_opens"), F.col("_time")), True).over(in_order)
        # A late change may fall between any two, so all are needed.
        marks = {VALID_FROM: start, _SHOWN: F.col(_SHOWN) & ~F.col(IS_DELETE), _NEEDED: F.lit(True)}
        return bounded.withColumns(marks), (VALID_FROM, VALID_TO)
