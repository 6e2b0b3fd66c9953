"""The ways in which a batch brings a query's stored rows up to date: one for each method of its plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.declaring.table import KeyedRows
from lakehouse.kinds.keyed_query import KeyedQuery
from lakehouse.operators.changes import Changes, TooWide
from lakehouse.operators.rows import Rows
from lakehouse.operators.totals import UNSURE, Totals, core_sql
from lakehouse.plans.nodes import Node
from lakehouse.plans.plan import Method
from lakehouse.plans.top import Top
from lakehouse.runtime.commit.batch import Batch
from lakehouse.runtime.commit.merge import Merge
from lakehouse.runtime.context import Context
from lakehouse.runtime.families.keyed.family import bucket_keys
from lakehouse.runtime.families.reads import Reads
from lakehouse.spark.columns import SIGN, col, union
from lakehouse.spark.comparing.difference import copies, netted, with_sign
from lakehouse.spark.keys.sets import HAS_KEY, KeySet, in_both
from lakehouse.spark.keys.values import gather, keys_among
from lakehouse.spark.sql import run_sql
from lakehouse.spark.types import sortable
from lakehouse.sql.columns import Column
from lakehouse.sql.ties.limits import result_keys
from lakehouse.storage.sides import MEMORY

# Each batch writes all the totals in a memory again. With more groups than this, a query that has a key goes by that.
_MAX_REMEMBERED = 200_000
# A table with fewer rows is compared whole, which is quicker than finding out which keys to compare.
_FEW_ROWS = 5000
_LOST = "a row that went is not among the stored ones"


def compute_all(table: KeyedQuery, rows: Rows, merge: Merge) -> None:
    """Computes every row, and the totals that later batches will build on."""
    if not table.has_memory:
        merge.write(KeyedRows.of(table.screened(table.statement.run(rows.new))))
        merge.forget()
        return
    cores = (rows.where(totals.sums.select, core_sql(totals.sums), [], True) for totals in table.totals)
    groups = [totals.grouped(core).localCheckpoint() for totals, core in zip(table.totals, cores, strict=True)]
    _write_from(table, rows, groups, sum(each.count() for each in groups), merge)


def _write_from(table: KeyedQuery, rows: Rows, groups: Sequence[DataFrame], count: int, merge: Merge) -> None:
    """Computes the result from the totals of its aggregates, about `count` rows in all, and remembers those."""
    assert table.plan.root is not None
    groups = [each.coalesce(1) if count <= _MAX_REMEMBERED else each for each in groups]
    for totals, each in zip(table.totals, groups, strict=True):
        rows.known[id(totals.sums.select.tree)] = totals.finish(each)
    merge.write(KeyedRows.of(table.screened(_named(table, rows.of(table.plan.root, True)))))
    if table.key and count > _MAX_REMEMBERED:
        merge.forget()
        return
    # The row of nulls tells a memory of no groups from one that is not kept.
    parts = [each.select(F.struct("*").alias(part_of_memory(index))) for index, each in enumerate(groups)]
    remembered = union([*parts, rows.session.range(0, 1, 1, 1).select()])
    merge.remember(remembered.coalesce(1) if count <= _MAX_REMEMBERED else remembered)


def part_of_memory(index: int) -> str:
    """The column of a table's memory that has the totals of one of its aggregates."""
    return f"totals{index}"


def _named(table: KeyedQuery, rows: DataFrame) -> DataFrame:
    """Spark makes up the name of a column without an alias from the text around it."""
    assert table.result is not None
    return rows.toDF(*table.result.names, *[SIGN] * (SIGN in rows.columns))


@dataclass(frozen=True)
class Follower:
    context: Context
    reads: Reads[KeyedQuery]
    batch: Batch
    changes: Changes
    only_inserts: bool
    size: int

    def follow(self) -> Merge | None:
        """Stages what differs. Returns None if nothing does, and raises `TooWide` if everything must be computed."""
        table, plan, memory = self.reads.table, self.reads.table.plan, self.batch.side(MEMORY)
        assert plan.root is not None
        if not self.changes.reach(plan.root):
            return None
        if self.reads.state.progress.pending:  # Only this way relies on no stored row.
            if table.totals or plan.top:
                raise TooWide("it is to be rebuilt")
            return self._by_key(plan.root)
        if table.totals and not table.has_memory:
            return self._by_shown_totals(table.totals[0])
        if table.totals and memory and memory.rows:
            return self._by_remembered_totals(self.context.spark.at(memory.iceberg, memory.head_id), memory.rows)
        if plan.top and not table.expectations:
            return self._by_top(plan.top)
        if plan.method is Method.CHANGES and self.only_inserts and plan.root.is_linear:
            return self._by_appending(plan.root)
        if plan.method is Method.CHANGES and not table.expectations:
            return self._by_changes(plan.root)
        return self._by_key(plan.root)

    def _merge(self, keys: KeySet | None, *, is_new: bool = False, is_derived: bool = False) -> Merge:
        """`is_derived` says that the rows come from few others that are at hand, and not from a scan."""
        return Merge(self.context, self.reads.table, self.batch, keys, 0 if is_derived else self.size, is_new=is_new)

    def _by_appending(self, root: Node) -> Merge:
        table, merge = self.reads.table, self._merge(None, is_new=True)
        merge.write(KeyedRows.of(table.screened(_named(table, self.changes.of(root)).drop(SIGN))), replaces_sides=False)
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
        (merge := self._merge(keys)).write(KeyedRows.of(table.screened(rows)))
        return merge

    def _by_changes(self, root: Node) -> Merge | None:
        table = self.reads.table
        net = netted(_named(table, self.changes.of(root))).localCheckpoint()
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
        table, merge = self.reads.table, self._merge(None, is_derived=True)
        net = netted(_named(table, self.changes.of(top.below))).localCheckpoint()
        stored = merge.held().select(*map(col, net.columns[:-1]))
        if not (self.only_inserts and top.below.is_linear):
            went = net.where(F.col(SIGN) < 0)
            # The least of 0.0 and -0.0 may be either, so here they count as equal.
            signs = union([with_sign(stored, 1), went]).groupBy(*map(sortable, stored.schema))
            if not signs.agg((F.min(SIGN) * F.max(SIGN)).alias(SIGN)).where(F.col(SIGN) < 0).isEmpty():
                raise TooWide("one of its rows has gone")
        rows = union([stored, copies(net.where(F.col(SIGN) > 0)).drop(SIGN)])
        ties = result_keys([Column(field.name, field.dataType.simpleString()) for field in rows.schema])
        sql = f"SELECT * FROM candidates ORDER BY {', '.join([*top.order, *ties])} LIMIT {top.count}"
        merge.write(KeyedRows(run_sql(rows.sparkSession, sql, {"candidates": rows})))
        return merge

    def _by_shown_totals(self, totals: Totals) -> Merge | None:
        table, select, core = self.reads.table, totals.sums.select, self._core(totals)
        assert table.result is not None
        keys = on_totals = None
        if table.key and self.reads.state.rows > _FEW_ROWS:
            names = {
                select.outputs[key.identity]: name for name, key in zip(totals.keys, totals.sums.keys, strict=True)
            }
            core = core.localCheckpoint()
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
        groups = self._settled(totals, merged) if self._may_lose_rows(totals) else merged.drop(UNSURE)
        merge.write(KeyedRows(_named(table, totals.finish(on_totals.select(groups) if on_totals else groups))))
        return merge

    def _by_remembered_totals(self, memory: DataFrame, count: int) -> Merge:
        groups = []
        for index, totals in enumerate(self.reads.table.totals):
            found = totals.stored(memory.select(f"{part_of_memory(index)}.*"))
            if self.changes.reach(totals.sums.select):
                found = totals.merged(found, self._core(totals), is_counted=True)
                is_sure = not (totals.may_be_unsure and self._may_lose_rows(totals))
                found = found.drop(UNSURE).localCheckpoint() if is_sure else self._settled(totals, found)
            groups.append(found)
        merge = self._merge(None, is_derived=count <= _MAX_REMEMBERED)
        _write_from(self.reads.table, self.changes.rows, groups, count, merge)
        return merge

    def _core(self, totals: Totals) -> DataFrame:
        return self.changes.of_core(totals.sums.select, partial(core_sql, totals.sums))

    def _may_lose_rows(self, totals: Totals) -> bool:
        return not (self.only_inserts and totals.sums.select.has_linear_core)

    def _settled(self, totals: Totals, merged: DataFrame) -> DataFrame:
        """Computes again, from their rows, the groups whose totals the changes leave in doubt."""
        sums, merged = totals.sums, merged.localCheckpoint()
        found = gather(merged.where(UNSURE).select(F.lit(1), *totals.keys).coalesce(1))[0]
        if found[0].is_empty:
            return merged.drop(UNSURE)
        if not sums.keys:
            raise TooWide("a row has gone on which a least or greatest value, or a sum of floats, depends")
        core = self.changes.rows.where(sums.select, core_sql(sums), list(zip(sums.keys, found[1:], strict=True)), True)
        doubted = keys_among(dict(zip(totals.keys, found[1:], strict=True)), core)
        sure = doubted.flag(merged).where(~F.col(HAS_KEY)).drop(HAS_KEY, UNSURE)
        return union([sure, totals.grouped(doubted.select(core))]).localCheckpoint()
