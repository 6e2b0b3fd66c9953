"""An aggregate whose totals are stored. Its changes are merged into the totals of the groups that they touch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.caching import cached_property
from lakehouse.operators.changes import Changes, between
from lakehouse.operators.join_changes import JoinChanges
from lakehouse.operators.join_rows import Join
from lakehouse.operators.rows import Rows
from lakehouse.operators.totals import HASH, UNSURE, Totals, core_of, core_sql
from lakehouse.plans.select import Select
from lakehouse.spark.columns import union
from lakehouse.spark.comparing.difference import with_sign
from lakehouse.spark.keys.sets import HAS_KEY, KeySet, with_keys
from lakehouse.spark.keys.values import gather, keys_of

# Unless it has this many rows of input for each group, an aggregate that need not be stored looks those up instead.
_ROWS_A_GROUP = 100


@dataclass
class Groups:
    """The totals of all groups, before a batch and after it."""

    form: Totals
    batch: Rows
    read: Callable[[], DataFrame]
    """Gives the totals from before."""

    source: Changes | None = None
    """The changes to merge into them, if any reach the aggregate."""

    only_inserts: bool = False
    find: Callable[[KeySet], DataFrame] | None = None
    """Gives the totals from before that have some hashes. Without it, the changes are merged into all of them."""

    def rows(self, select: Select, is_new: bool) -> DataFrame:
        return finished(self.form, select, self.after if is_new else self.before, self.batch, is_new)

    def changes(self, select: Select) -> DataFrame:
        """As long as the subqueries that it uses after grouping stay the same."""
        if select.limit or not self.form.sums.is_by_group:
            return between(partial(self.rows, select))
        if self.source is None:
            return with_sign(self.rows(select, True).limit(0), 1)
        touched = {True: self.merged, False: self._touched}
        return between(lambda is_new: finished(self.form, select, touched[is_new], self.batch, True))

    @cached_property
    def before(self) -> DataFrame:
        return self.read()

    @cached_property
    def after(self) -> DataFrame:
        if self.source is None or (self.find and self._hashes is None):
            return self.before
        if self._hashes is None:
            return self.merged
        untouched = self._hashes.flag(self.form.with_hash(self.before)).where(~F.col(HAS_KEY))
        return union([untouched.drop(HASH, HAS_KEY), self.merged])

    @cached_property
    def merged(self) -> DataFrame:
        """The new totals of the groups that are `_touched`."""
        assert self.source is not None
        merged = self.form.merged(self._touched, self._core, is_counted=True)
        if self.form.doubts(is_counted=True) and may_lose_rows(self.form, self.only_inserts):
            return settled(self.form, merged, self.source.rows)
        return self.source.rows.kept(merged.drop(UNSURE))

    @cached_property
    def _touched(self) -> DataFrame:
        if self.find is None:
            return self.before
        return self.find(self._hashes) if self._hashes else self.before.limit(0)

    @cached_property
    def _hashes(self) -> KeySet | None:
        return keys_of(self.form.with_hash(self._core).select(HASH)) if self.find else None

    @cached_property
    def _core(self) -> DataFrame:
        assert self.source is not None
        core = core_changes(self.form, self.source)
        return self.source.rows.kept(core) if self.find else core


def finished(form: Totals, select: Select, totals: DataFrame, rows: Rows, is_new: bool) -> DataFrame:
    """`select` may be that of the totals without its ending."""
    subqueries = {f"_s{slot}": Join(select, rows).of_slot(slot, is_new) for slot in select.late}
    return form.finish(totals, subqueries, is_limited=bool(select.ending))


def core_changes(totals: Totals, changes: Changes) -> DataFrame:
    core = JoinChanges(totals.sums.select, changes).signed(partial(core_sql, totals.sums))
    return changes.rows.in_one_task(core)


def has_large_groups(totals: Totals, changes: Changes) -> bool:
    hashed = totals.with_hash(core_of(totals.sums, changes.rows, False))
    groups: int = hashed.selectExpr(f"approx_count_distinct({HASH})").collect()[0][0]
    return changes.rows_below(totals.sums.select) >= groups * _ROWS_A_GROUP


def may_lose_rows(totals: Totals, only_inserts: bool) -> bool:
    return not (only_inserts and totals.sums.select.has_linear_core)


def settled(totals: Totals, merged: DataFrame, rows: Rows) -> DataFrame:
    """Computes again, from their rows, the groups whose totals the changes leave in doubt."""
    sums, merged = totals.sums, rows.kept(merged)
    doubted = merged.where(UNSURE)
    found = gather(doubted.select(F.lit(1), *totals.keys))[0]
    if found[0].is_empty:
        return merged.drop(UNSURE)
    core = Join(sums.select, rows).where(core_sql(sums), list(zip(sums.keys, found[1:], strict=True)), True)
    anew = totals.grouped(with_keys(core, doubted.select(*totals.keys)) if sums.keys else core)
    return union([merged.where(~F.col(UNSURE)).drop(UNSURE), anew]).localCheckpoint()
