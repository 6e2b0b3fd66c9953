"""`lh.interval_join`: each left row with the right rows of its key that are close to it in time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Unpack

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from lakehouse.declaring.code.user_code import require_key
from lakehouse.declaring.features.joining import join_keys, joined_columns, joined_names, unbooked
from lakehouse.declaring.options import Options, a_stream, choice, common, declaring, micros
from lakehouse.declaring.table import Delta, Frames, Input, Naming, Output, Table, Timed
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.reach import Reach
from lakehouse.planning.times import EARLIEST, Duration, parse_duration, shift, to_micros
from lakehouse.spark.columns import SEQUENCE, col, union
from lakehouse.spark.keys.sets import is_worth_probing, probe
from lakehouse.spark.keys.values import keys_of
from lakehouse.spark.types import sortable


def interval_join(
    name: str,
    left: Table,
    right: Table,
    *,
    key: str | Sequence[str] | Mapping[str, str],
    before: Duration = "0s",
    after: Duration = "0s",
    how: Literal["inner", "left"] = "inner",
    match: Literal["all", "first", "last"] = "all",
    **options: Unpack[Options],
) -> Table:
    """Joins rows of equal `key` whose right time is from `before` the left time to `after` it, ends included.

    The event time is the left's. Right columns that clash with left ones get `_right`.

    Args:
        key: Column names, or a mapping from left names to right names. A null key matches nothing.
        how: "left" keeps a left row without a match, once the right watermark has passed its window.
        match: "all" writes each pair at once. "first" writes the earliest match once the right watermark
            has passed it, and "last" the latest once it has passed the window. Of matches at one time, "last"
            takes the last to arrive. Other ties break on the other right columns.
    """
    with declaring(name):
        left, event_time, grain = a_stream(left, "The left input")
        right, right_time, _ = a_stream(right, "The right input")
        left_key, right_key = join_keys(key)
        reach = Reach(parse_duration(before, "before"), parse_duration(after, "after"))
        return IntervalJoin(
            **common(name, "interval_join", options, grain),
            event_time=event_time,
            inputs={"left": Input(left), "right": Input(right, reach)},
            left_key=left_key,
            right_key=right_key,
            right_time=right_time,
            how=choice(how, "how", "inner", "left"),
            match=choice(match, "match", "all", "first", "last"),
        )


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class IntervalJoin(Timed):
    """Both sides are packed as `l` or `r` (the row), `lt` or `rt` (its time in microseconds) and `key<n>`.

    The batch definition is the incremental one with every left row new.
    """

    left_key: Sequence[str]
    right_key: Sequence[str]
    right_time: str
    how: str
    match: str

    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        left, right = frames["left"], frames["right"]
        lefts, rights = self._pack_left(left, new=True), self._pack_right(right, new=False)
        rows, _ = self._join(lefts, rights, to_micros(EARLIEST), self._watermark(watermarks))
        return Output(self._unpack(rows, left, right))

    def on_append(self, delta: Delta) -> Output:
        left, right = delta.old["left"], delta.old["right"]
        old_lefts, old_rights = self._worth_joining(delta)
        lefts = [self._pack_left(part, new=False) for part in old_lefts]
        rights = [self._pack_right(old_rights, new=False)]
        if "left" in delta.new:
            lefts.append(self._pack_left(delta.new["left"], new=True))
        if "right" in delta.new:
            rights.append(self._pack_right(delta.new["right"], new=True))
        was, now = self._watermark(delta.watermarks_before), self._watermark(delta.watermarks)
        rows, wrong = self._join(union(lefts), union(rights), was, now)
        outdated = wrong.select(F.timestamp_micros("lt")) if "right" in delta.late else None
        return Output(self._unpack(rows, left, right), outdated=outdated)

    def released(self, before: Watermarks, after: Watermarks) -> Ranges:
        right, reach = self.inputs["right"]
        was, now = before[right.name] or EARLIEST, after[right.name] or EARLIEST
        if was == now or not self._waits_for_watermark:
            return NOTHING
        end = shift(now, reach.before if self.match == "first" else -reach.after)
        return Ranges.between(shift(was, -reach.after), end)

    @property
    def held_back(self) -> Sequence[str]:
        return ["left"]

    @property
    def deciding(self) -> Sequence[str]:
        return ["right"]

    def origins(self, columns: Mapping[str, Sequence[str]]) -> Mapping[str, tuple[str, str]]:
        return joined_names(columns["left"], columns["right"], self.left_key, self.right_key)

    @property
    def oldest_revision(self) -> int:
        """Before the first, the last match was not decided by arrival."""
        return 1 if self.match == "last" else 0

    def _tie_breakers(self, right: DataFrame) -> list[str]:
        by_arrival = [SEQUENCE] if self.match == "last" and SEQUENCE in right.columns else []
        return [*by_arrival, *unbooked(right)]

    def _worth_joining(self, delta: Delta) -> tuple[list[DataFrame], DataFrame]:
        """Leaves out the old rows of keys to which nothing happens, so that a large window is not sorted.

        An old left row's result changes only if its window closes, or a right row of its key is new or now decided.
        """
        left, right = delta.old["left"], delta.old["right"]
        read, reach = self.inputs["right"]
        passed = Ranges.between(delta.watermarks_before[read.name] or EARLIEST, delta.watermarks[read.name] or EARLIEST)
        closing = passed.map(lambda r: (shift(r.start, -reach.after), shift(r.end, -reach.after)))
        closing = closing if self._waits_for_watermark else NOTHING
        window = delta.count_old("left", delta.ranges) + delta.count_old("right", reach.needed(delta.ranges))
        news = delta.count_new + delta.count_old("left", closing) + delta.count_old("right", passed)
        if not is_worth_probing(news, window):
            return [left], right

        used = {
            "left": list(dict.fromkeys([*unbooked(left), *self.left_key])),
            "right": list(dict.fromkeys([*self._tie_breakers(right), *self.right_key])),
        }

        def within(alias: str, ranges: Ranges) -> DataFrame:
            return delta.old_within(alias, ranges, used[alias])

        def picked(alias: str, ranges: Ranges, key: Sequence[str], keys: DataFrame) -> DataFrame:
            if (wanted := keys_of(keys.where(self._has_key).toDF(*key))) is None:
                return delta.old[alias].limit(0)
            found = wanted.look_up(delta.old_with(alias, ranges, used[alias]))
            return probe(within(alias, ranges), key, keys) if found is None else found

        closed = within("left", closing)
        rights = [delta.new["right"]] if "right" in delta.new else []
        rights.append(within("right", passed if self.match == "first" else NOTHING))
        lefts = [closed, *([delta.new["left"]] if "left" in delta.new else [])]
        left_key, right_key = self.left_key, self.right_key
        right_keys = union(rows.select(*map(col, right_key)).toDF(*self._keys) for rows in rights)
        # A pair is written whatever its left row has matched before. Only a late one can make a written row wrong.
        others = [right_keys] if self.match != "all" or "right" in delta.late else []
        keys = union([*others, *(rows.select(*map(col, left_key)).toDF(*self._keys) for rows in lefts)])
        open_lefts = picked("left", ALL_TIME - closing, left_key, right_keys)
        return [closed, open_lefts], picked("right", ALL_TIME, right_key, keys)

    def _join(self, lefts: DataFrame, rights: DataFrame, was: int, now: int) -> tuple[DataFrame, DataFrame]:
        """Returns the rows to add as the right watermark moves from `was` to `now`, and the written rows made wrong."""
        return (self._all if self.match == "all" else self._one)(lefts, rights, was, now)

    def _all(self, lefts: DataFrame, rights: DataFrame, was: int, now: int) -> tuple[DataFrame, DataFrame]:
        rights = rights.withColumnsRenamed({key: f"r{key}" for key in self._keys})
        on = [F.col(key) == F.col(f"r{key}") for key in self._keys] + [self._in_window(F.col("rt"))]
        written_alone = ~F.col("l_new") & (self._closes < was) & F.lit(self.how == "left")
        is_new_pair = F.col("l_new") | F.col("r_new")
        is_newly_alone = (self._closes < now) & ~written_alone
        rows = lefts.join(rights, on, self.how)
        rows = rows.where(F.when(F.col("rt").isNotNull(), is_new_pair).otherwise(is_newly_alone))
        wrong = lefts.where(written_alone).join(rights.where("r_new"), on, "left_semi")
        return rows, wrong.join(rights.where("NOT r_new"), on, "left_anti")

    def _one(self, lefts: DataFrame, rights: DataFrame, was: int, now: int) -> tuple[DataFrame, DataFrame]:
        """Finds each left row's first or last match by sorting both sides together, so a hot key makes no pairs."""
        first = self.match == "first"
        edge = self._opens if first else self._closes
        time, tie = F.coalesce(F.col("rt"), edge), F.col("tie")
        # Right rows come before a left row at the same time, and of two equal ones the older comes last.
        order = [
            time.desc() if first else time,
            F.col("lt").isNotNull(),
            tie.desc() if first else tie,
            F.col("r_new").desc(),
        ]
        so_far = Window.partitionBy(*self._keys).orderBy(*order).rowsBetween(Window.unboundedPreceding, 0)
        candidate = F.when(F.col("rt").isNotNull(), F.struct("r", "rt", "r_new"))
        nearest = F.last(candidate, ignorenulls=True).over(so_far)
        nearest_old = F.last(F.when(~F.col("r_new"), F.col("rt")), ignorenulls=True).over(so_far)
        rows = union([lefts, rights]).select("l", "lt", "l_new", nearest.alias("best"), nearest_old.alias("old"))

        best = F.when(self._in_window(F.col("best.rt")), F.col("best"))
        old = F.when(self._in_window(F.col("old")), F.col("old"))

        def is_written(match_time: Column, watermark: int) -> Column:
            decided_at = F.coalesce(match_time, self._closes) if first else self._closes
            return (decided_at < watermark) & (match_time.isNotNull() | F.lit(self.how == "left"))

        rows = rows.where(F.col("lt").isNotNull())
        was_written = ~F.col("l_new") & is_written(old, was)
        added = rows.where(is_written(best["rt"], now) & ~was_written).withColumn("r", best["r"])
        return added, rows.where(was_written & best["r_new"])

    def _pack_left(self, rows: DataFrame, new: bool) -> DataFrame:
        return rows.select(*self._packed("l", rows, self.left_key, self.event_time, new))

    def _pack_right(self, rows: DataFrame, new: bool) -> DataFrame:
        ranking = self._tie_breakers(rows)
        tie = F.struct(*(sortable(rows.schema[name]).alias(f"c{i}") for i, name in enumerate(ranking)))
        packed = rows.select(*self._packed("r", rows, self.right_key, self.right_time, new), tie.alias("tie"))
        return packed.where(self._has_key)

    def _packed(self, side: str, rows: DataFrame, key: Sequence[str], time: str, new: bool) -> list[Column]:
        require_key(rows.schema, key, "key", self.inputs["left" if side == "l" else "right"].table.name)
        return [
            *(col(name).alias(alias) for name, alias in zip(key, self._keys, strict=True)),
            F.struct(*map(col, unbooked(rows))).alias(side),
            F.unix_micros(col(time)).alias(f"{side}t"),
            F.lit(new).alias(f"{side}_new"),
        ]

    def _unpack(self, rows: DataFrame, left: DataFrame, right: DataFrame) -> DataFrame:
        return joined_columns(rows, unbooked(left), unbooked(right), self.left_key, self.right_key)

    def _in_window(self, right_time: Column) -> Column:
        return right_time.between(self._opens, self._closes)

    @property
    def _waits_for_watermark(self) -> bool:
        return (self.how, self.match) != ("inner", "all")

    @property
    def _opens(self) -> Column:
        return F.col("lt") - micros(self.inputs["right"].reach.before)

    @property
    def _closes(self) -> Column:
        return F.col("lt") + micros(self.inputs["right"].reach.after)

    @property
    def _keys(self) -> list[str]:
        return [f"key{index}" for index in range(len(self.left_key))]

    @property
    def _has_key(self) -> str:
        return " AND ".join(f"{key} IS NOT NULL" for key in self._keys)

    def _watermark(self, watermarks: Watermarks) -> int:
        """Only a right row can change a left row's result, so only the right watermark decides."""
        return to_micros(watermarks[self.inputs["right"].table.name] or EARLIEST)

    def _shape(self, named: Naming) -> dict[str, object]:
        reach = self.inputs["right"].reach
        sides = [named(input_.table) for input_ in self.inputs.values()]
        keys = sorted(zip(self.left_key, self.right_key, strict=True))
        window = {"before": micros(reach.before), "after": micros(reach.after)}
        return {"kind": self.kind, "sides": sides, "key": keys, **window, "how": self.how, "match": self.match}
