"""The ways in which a batch brings a query's stored rows up to date: one for each method of its plan."""

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import SIGN
from lakehouse.declaring.table import KeyedRows
from lakehouse.execution.context import Context
from lakehouse.kinds.keyed_query import KeyedQuery
from lakehouse.operators.aggregate import core_changes, may_lose_rows, settled
from lakehouse.operators.changes import AllRowsChange, Changes, TooWide
from lakehouse.operators.first import candidates, columns_in
from lakehouse.operators.results import screened
from lakehouse.operators.rows import Rows
from lakehouse.operators.totals import UNSURE, Totals
from lakehouse.plans.nodes import CLOCK, Node
from lakehouse.plans.plan import Method
from lakehouse.plans.top import Top
from lakehouse.runtime.families.keyed.family import bucket_keys
from lakehouse.runtime.families.keyed.memory import Memory
from lakehouse.runtime.families.reads import Reads
from lakehouse.spark.columns import col, union
from lakehouse.spark.comparing.difference import copies, netted, with_sign
from lakehouse.spark.keys.sets import KeySet, in_both
from lakehouse.spark.keys.values import FEW_ROWS, gather, keys_among
from lakehouse.spark.sql import run_sql
from lakehouse.sql.ties.limits import result_keys
from lakehouse.writing.batch import Batch
from lakehouse.writing.merge import Merge

# A table with fewer rows is compared whole, which is quicker than finding out which keys to compare.
_FEW_ROWS = 5000
_LOST = "a row that went is not among the stored ones"


def compute_all(table: KeyedQuery, rows: Rows, merge: Merge) -> None:
    """Computes every row, from stored totals where `rows` has them."""
    if table.plan.root and rows.stored:
        result = _named(table, rows.of(table.plan.root, True))
    else:
        result = rows.of(table.root, True)
    merge.write(KeyedRows.of(screened(table, result)))


def _named(table: KeyedQuery, rows: DataFrame) -> DataFrame:
    """Spark makes up the name of a column without an alias from the text around it."""
    assert table.result is not None
    return rows.toDF(*table.result.names, SIGN) if SIGN in rows.columns else rows.toDF(*table.result.names)


@dataclass(frozen=True)
class Follower:
    context: Context
    reads: Reads[KeyedQuery]
    batch: Batch
    changes: Changes
    memory: Memory
    only_inserts: bool
    size: int

    def follow(self) -> Merge | None:
        """Stages what differs. Returns None if nothing does, and raises `TooWide` if everything must be computed."""
        try:
            return self._follow()
        except AllRowsChange:
            return self._from_all_totals()

    def _follow(self) -> Merge | None:
        table, plan = self.reads.table, self.reads.table.plan
        assert plan.root is not None
        if CLOCK in self.changes.inputs and plan.reads_fixed_time:
            return self._from_all_totals()
        if not self.changes.reach(plan.root):
            return None
        if not plan.obstacles.keys().isdisjoint(self.changes.inputs):
            if cause := plan.obstacle(self.changes.inputs, self.changes.rows.stored):
                raise TooWide(f"of {cause}")
            return self._from_all_totals()
        if self.reads.state.progress.pending:  # Only this way relies on no stored row.
            if table.totals or plan.top or plan.required:
                raise TooWide("it is to be rebuilt")
            return self._by_key(plan.root)
        if table.needed_totals:
            return self._by_remembered_totals(plan.root)
        if table.totals:
            return self._by_shown_totals(table.totals[0])
        if plan.top and not table.expectations:
            return self._by_top(plan.top)
        if plan.method is Method.CHANGES and self.only_inserts and plan.root.is_linear:
            return self._by_appending(plan.root)
        if plan.method is Method.CHANGES and not table.expectations:
            return self._by_changes(plan.root)
        return self._by_key(plan.root)

    def _merge(self, keys: KeySet | None, *, is_new: bool = False, is_derived: bool = False) -> Merge:
        """`is_derived` says that the rows come from few others that are at hand, and not from a scan."""
        return Merge(self.batch, keys, 0 if is_derived else self.size, is_new=is_new)

    def _netted(self, node: Node) -> DataFrame:
        signed = _named(self.reads.table, self.changes.of(node))
        return self.changes.rows.kept(netted(self.changes.rows.in_one_task(signed)))

    def _by_appending(self, root: Node) -> Merge:
        table, merge = self.reads.table, self._merge(None, is_new=True)
        merge.write(
            KeyedRows.of(screened(table, _named(table, self.changes.of(root)).drop(SIGN))), replaces_sides=False
        )
        return merge

    def _by_key(self, root: Node) -> Merge | None:
        table, progress = self.reads.table, self.reads.state.progress
        if not table.key:
            raise TooWide("it has no key")
        found = gather(self.changes.touched(root, table.plan.key))[0]
        if found[0].is_empty:
            return None
        if self.changes.rows.large and max(values.count for values in found) > max(
            _FEW_ROWS, self.reads.state.rows // 2
        ):
            raise TooWide("most of its keys have changed")
        rows = _named(table, self.changes.rows.of(root, True, dict(zip(table.plan.key, found, strict=True))))
        keys = keys_among(dict(zip(table.key, found, strict=True)), rows)
        if progress.unbuilt:  # Keys that are yet to be built are left to their slice.
            keys = in_both(keys, built := bucket_keys(self.reads, range(progress.buckets)))
            rows = built.select(rows)
        (merge := self._merge(keys)).write(KeyedRows.of(screened(table, rows)))
        return merge

    def _by_changes(self, root: Node) -> Merge | None:
        table = self.reads.table
        net = self._netted(root)
        found, are_few = gather(net.select(F.when(F.col(SIGN) < 0, 1), *map(col, table.key)))
        if found[0].is_empty:
            return None
        net = net.coalesce(1) if are_few else net
        if not found[0].count:
            (merge := self._merge(None, is_new=True, is_derived=are_few)).write(KeyedRows(copies(net).drop(SIGN)))
            return merge
        keys = keys_among(dict(zip(table.key, found[1:], strict=True)), net) if table.key else None
        merge = self._merge(keys, is_derived=are_few)
        left = netted(union([with_sign(merge.held().select(*map(col, net.columns[:-1])), 1), net]))
        merge.write(KeyedRows(copies(left.where(F.assert_true(F.col(SIGN) > 0, _LOST).isNull())).drop(SIGN)))
        return merge

    def _by_top(self, top: Top) -> Merge:
        merge = self._merge(None, is_derived=True)
        net = self._netted(top.below)
        stored = merge.held().select(*map(col, net.columns[:-1]))
        rows = candidates(stored, net, may_lose_rows=not (self.only_inserts and top.below.is_linear))
        if rows is None:
            if not self.changes.rows.stored:
                raise TooWide("one of its rows has gone")
            return self._from_all_totals()
        ties = result_keys(columns_in(rows))
        sql = f"SELECT * FROM candidates ORDER BY {', '.join([*top.order, *ties])} LIMIT {top.count}"
        merge.write(KeyedRows(run_sql(rows.sparkSession, sql, {"candidates": rows})))
        return merge

    def _by_shown_totals(self, totals: Totals) -> Merge | None:
        table, select, core = self.reads.table, totals.sums.select, core_changes(totals, self.changes)
        assert table.result is not None
        keys = on_totals = None
        if table.key and self.reads.state.rows > _FEW_ROWS:
            names = {
                select.outputs[key.identity]: name for name, key in zip(totals.keys, totals.sums.keys, strict=True)
            }
            core = self.changes.rows.kept(core)
            found, are_few = gather(core.select(*(names[index] for index in table.plan.key)))
            if found[0].is_empty:
                return None
            core = core.coalesce(1) if are_few else core
            on_totals = keys_among({names[i]: values for i, values in zip(table.plan.key, found, strict=True)}, core)
            keys = keys_among(
                dict(zip(table.key, found, strict=True)), self.context.spark.empty(self.reads.state.iceberg)
            )
        merge = self._merge(keys, is_derived=True)
        merged = totals.merged(totals.shown_in(merge.held(), table.result.names), core, is_counted=False)
        if totals.doubts(is_counted=False) and may_lose_rows(totals, self.only_inserts):
            merged = settled(totals, merged, self.changes.rows)
        groups = merged.drop(UNSURE)
        merge.write(KeyedRows(_named(table, totals.finish(on_totals.select(groups) if on_totals else groups))))
        return merge

    def _by_remembered_totals(self, root: Node) -> Merge | None:
        """Many totals are merged by key, and the rest of the query then follows their changes, if it can."""
        table, sums = self.reads.table, self.reads.table.plan.sums[0]
        if not self.memory.is_merged_by_key:
            return self._from_all_totals()
        if table.plan.top and not table.expectations:
            return self._by_top(table.plan.top)
        if not table.key:
            return self._from_all_totals()
        if sums.select is root and sums.is_by_group and not table.expectations:
            return self._by_changes(root)
        return self._by_key(root)

    def _from_all_totals(self) -> Merge:
        merge = self._merge(
            None, is_derived=bool(self.reads.table.needed_totals) and self.memory.number_of_groups <= FEW_ROWS
        )
        compute_all(self.reads.table, self.changes.rows, merge)
        return merge
