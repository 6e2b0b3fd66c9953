"""`lh.as_of_join`: each left row with the last right row of its key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, Unpack

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from lakehouse.declaring.features.arrival import arrival
from lakehouse.declaring.features.joining import JoinKey, join_keys, joined_columns, joined_names, unbooked
from lakehouse.declaring.features.point_in_time import AT, LEFT, PointInTime, require_all_history, require_no_future
from lakehouse.declaring.folds.folding import VALID_FROM, VALID_TO
from lakehouse.declaring.options import Options, a_stream, a_table, choice, common, declaring, micros, optional_duration
from lakehouse.declaring.past import Past
from lakehouse.declaring.table import Delta, Input, Naming, Output, Table
from lakehouse.kinds.history import VersionHistory
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.reach import Lead, Lookback, Reach
from lakehouse.planning.summaries import Checkpoints, Summary, tiles_for
from lakehouse.planning.times import TICK, Duration
from lakehouse.spark.columns import PERIOD, SIGN, col, instant, union, within
from lakehouse.spark.keys.sets import probe
from lakehouse.spark.types import canonical

_RIGHT = "right"
_ARRIVAL = "_arrival"


def as_of_join(
    name: str,
    left: Table,
    right: Table,
    *,
    key: JoinKey,
    within: Duration | None = None,
    how: Literal["left", "inner"] = "left",
    unchecked: bool = False,
    **options: Unpack[Options],
) -> Table:
    """Gives each left row the last right row of its `key` at or before its time, as soon as the left row comes.

    A window of an `lh.aggregate` counts from its end, and a version of an `lh.history` while it is valid. Of right
    rows at one time, the last to arrive counts, or without a `_sequence` the greatest by their other columns. Right
    columns that clash with left ones get `_right`.

    Args:
        key: Column names, or a mapping from left names to right names. A null key matches nothing.
        within: The most by which the right row may be older. By default it may be of any age.
        how: "inner" leaves out a left row without a match.
        unchecked: Allows a right table whose rows later events may replace, or that looks events up.
    """
    with declaring(name):
        left, event_time, grain = a_stream(left, "The left input")
        if not unchecked:
            require_no_future(a_table(right, "The right input"), has_versions=isinstance(right, VersionHistory))
        right, age = a_stream(right, "The right input")[0], optional_duration(within, "within")
        left_key, right_key = join_keys(key)
        if age is None:
            require_all_history(right, "Give within=, or join an lh.history of it.")
        lead = Lead() if isinstance(right, VersionHistory) else right.lead
        # The fact of a row with a lead is dated one tick before it may be seen.
        before = timedelta(0) if age is None else age + TICK * bool(lead)
        reach = Lookback(before, is_endless=age is None, lead=lead, may_be_quiet=True)
        return AsOfJoin(
            **common(name, "as_of_join", options, grain, unchecked),
            event_time=event_time,
            inputs={LEFT: Input(left), _RIGHT: Input(right, reach)},
            left_key=left_key,
            right_key=right_key,
            ways=[Checkpoints() if age is None else tiles_for(Reach(before), [-TICK, timedelta(0)])],
            how=choice(how, "how", "left", "inner"),
        )


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class AsOfJoin(PointInTime):
    """A fact has the right row in the struct `r`, which is null for the end of a version, and maybe its `_ARRIVAL`."""

    how: str

    @property
    def oldest_revision(self) -> int:
        """Before the first, ties were decided by value alone. Windows and versions have none."""
        return 0 if self._reach.lead or isinstance(self._right, VersionHistory) else 1

    def from_past(self, past: Past, watermarks: Watermarks, ranges: Ranges) -> Output:
        return self._joined(past.rows(LEFT, ranges), past, ranges)

    def on_append(self, delta: Delta) -> Output:
        return self._joined(delta.new[LEFT], delta.past, delta.ranges)

    def summarize(self, summary: Summary, past: Past, periods: Ranges) -> DataFrame:
        dates, earlier = past.for_making(summary, periods)
        facts = union([self.facts(past, dates), *([] if earlier is None else [earlier.drop(PERIOD)])])
        period = instant(periods.start) if self._reach.is_endless else F.date_trunc(str(summary.grain), AT)
        last = F.max_by(F.struct(AT, _ARRIVAL, "r"), F.struct(AT, _ARRIVAL, _value(facts).alias("r")))
        lasts = facts.groupBy(*self.keys, period.alias(PERIOD)).agg(last.alias("_last"))
        return lasts.select(*self.keys, PERIOD, "_last.*")

    def facts_in(self, alias: str, rows: DataFrame, *beside: str) -> DataFrame:
        row = F.struct(*map(col, self._shown([name for name in unbooked(rows) if name not in beside])))
        if not isinstance(self._right, VersionHistory):
            return self.keyed(rows, self.date_in(alias), arrival(rows.columns).alias(_ARRIVAL), row.alias("r"), *beside)
        rows = rows.where(~F.col(VALID_FROM).eqNullSafe(F.col(VALID_TO)))
        ends = self.keyed(rows.where(F.col(VALID_TO).isNotNull()), F.col(VALID_TO), *beside)
        starts = self.keyed(rows, F.col(VALID_FROM), row.alias("r"), *beside)
        return union([starts, ends]).withColumn(_ARRIVAL, arrival(()))

    def outdated(self, changed: DataFrame, since: datetime, before: Past, ranges: Ranges) -> DataFrame:
        """Finds the left rows whose last fact is a change. A copy of a fact that is already there changes nothing."""
        keys = changed.select(*self.keys).distinct()
        lefts = probe(self.packed(before.rows(LEFT, ranges)).withColumn("l", F.lit(True)), self.keys, keys)
        # No older fact can come between a change and a left row.
        dates = self._reach.seen_by(ranges) & Ranges.between(since, None)
        old = probe(self.facts(before, dates), self.keys, keys).withColumn(SIGN, F.lit(0))
        facts = union([old, changed])
        fact, order = F.struct(AT, SIGN, _value(facts).alias("r")), self._order(facts, F.col(SIGN).desc())
        rows = self._matched(lefts, facts, order, now=fact, then=F.when(F.col(SIGN) == 0, fact))
        is_copy = (F.col("now")[SIGN] == 1) & F.col("now").dropFields(SIGN).eqNullSafe(F.col("then").dropFields(SIGN))
        return rows.where((F.col("now")[SIGN] != 0) & ~is_copy).select(AT)

    def origins(self, columns: Mapping[str, Sequence[str]]) -> Mapping[str, tuple[str, str]]:
        return joined_names(columns[LEFT], self._shown(columns[_RIGHT]), self.left_key, self.right_key)

    def _joined(self, left: DataFrame, past: Past, ranges: Ranges) -> Output:
        dates, summaries = past.for_output(self.ways[0], ranges)
        facts = self.facts(past, dates, left)
        shown = facts.schema["r"].dataType.names  # type: ignore[attr-defined]
        facts = self.near(union([facts, *([] if summaries is None else [summaries.drop(PERIOD)])]), left, past)
        lefts = self.packed(left.where(within(self.event_time, ranges)))
        rows = self._matched(lefts, facts, self._order(facts), last=F.struct(AT, "r")).select("l", "last.r")
        rows = rows.where(F.col("r").isNotNull()) if self.how == "inner" else rows
        return Output(joined_columns(rows, unbooked(left), shown, self.left_key, self.right_key))

    def _matched(self, lefts: DataFrame, facts: DataFrame, order: Sequence[Column], **wanted: Column) -> DataFrame:
        """Gives each left row the `wanted` structs of its last fact that has them. Sorting both makes no pairs."""
        is_left = F.col("l").isNotNull()
        so_far = Window.partitionBy(*self.keys).orderBy(*order).rowsBetween(Window.unboundedPreceding, 0)
        lasts = (F.last(F.when(~is_left, fact), ignorenulls=True).over(so_far).alias(n) for n, fact in wanted.items())
        rows = union([lefts, facts]).select("l", AT, *lasts).where(is_left)
        if self._reach.is_endless:
            return rows
        oldest = F.unix_micros(AT) - micros(self._reach.before)
        return rows.withColumns({n: F.when(F.unix_micros(F.col(n)[AT]) >= oldest, F.col(n)) for n in wanted})

    def _order(self, facts: DataFrame, *further: Column) -> list[Column]:
        is_left = F.col("l").isNotNull()
        return [F.col(AT), ~is_left if self._reach.lead else is_left, F.col(_ARRIVAL), _value(facts), *further]

    def _shown(self, columns: Sequence[str]) -> list[str]:
        """Leaves out what would tell a left row of later changes, and what the right table keeps for itself."""
        right = self._right
        if isinstance(right, VersionHistory):
            return [name for name in columns if name in (*right.key, *right.tracked(columns), VALID_FROM)]
        return [name for name in columns if name not in right.state_columns]

    def _times_to_read(self, alias: str, dates: Ranges) -> Ranges:
        # A version of any age may end at these dates. Spark passes the filter on the facts down to Iceberg.
        return ALL_TIME if isinstance(self._right, VersionHistory) else super()._times_to_read(alias, dates)

    @property
    def _right(self) -> Table:
        return self.inputs[_RIGHT].table

    @property
    def _reach(self) -> Lookback:
        return self.lookbacks[_RIGHT]

    def _shape(self, named: Naming) -> dict[str, object]:
        sides, reach = [named(read) for read, _ in self.inputs.values()], self._reach
        keys = list(zip(self.left_key, self.right_key, strict=True))
        age = None if reach.is_endless else micros(reach.before)
        leads = self.leads_shape(named)
        return {"kind": self.kind, "sides": sides, "key": keys, "within": age, "input's delay": leads, "how": self.how}


def _value(facts: DataFrame) -> Column:
    """The right row, in a form that can be ordered."""
    return canonical(F.col("r"), facts.schema["r"].dataType)
