"""`erase`: deletes rows, rebuilds all that derives from them, and purges every file that held either.

Each step checks the lake as it is, so running the same command again finishes an erasure that was stopped.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.declaring.table import Output, Table
from lakehouse.errors import LakehouseError
from lakehouse.operations.backfill import Backfill
from lakehouse.operations.purge import purge
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.times import EARLIEST
from lakehouse.runtime.commit.batch import Batch, Commit
from lakehouse.runtime.commit.create import require_current
from lakehouse.runtime.commit.precedence import with_precedence
from lakehouse.runtime.context import Context
from lakehouse.runtime.control import require_not_paused
from lakehouse.runtime.families import frames
from lakehouse.runtime.family import family_of, load
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.runtime.view import View
from lakehouse.spark.columns import RECORD, SOURCE_FILE, within
from lakehouse.spark.condition import Condition
from lakehouse.spark.failures import explain
from lakehouse.storage.sides import QUARANTINE, load_side, settle
from lakehouse.storage.state import TableState

_ROUNDS = 5
_TYPE_ERRORS = ("DATATYPE_MISMATCH", "CAST_", "INVALID_EXTRACT", "FIELD_NOT_FOUND")


@dataclass
class Erasure:
    rows: int = 0
    quarantined: int = 0
    older_changes: dict[Table, int] = field(default_factory=dict)
    """How many changes were erased in the tables that had kept them beyond their log's retention."""

    tables: Sequence[Table] = ()
    """The tables whose old snapshots and files were purged."""

    origins: list[str] = field(default_factory=list)
    """The landed files or Kafka partitions from which the rows came."""

    untold: int = 0
    """How many quarantined records are too damaged to tell whether they match."""

    held: list[str] = field(default_factory=list)
    """A message for each table whose old snapshots or files could not all be removed."""

    elsewhere: dict[Table, int] = field(default_factory=dict)
    """How many rows meet the same condition in other sources, and in frozen ranges."""

    frozen: list[Table] = field(default_factory=list)
    """Tables downstream with frozen rows, to which the condition does not apply."""


class Erase:
    def __init__(self, context: Context, table: Table, condition: Condition, listener: Listener) -> None:
        self._context, self._table, self._condition, self._listener = context, table, condition, listener
        self._result = Erasure()

    def run(self) -> Erasure:
        context, table, result = self._context, self._table, self._result
        if (state := load(context, table)) is None:
            raise LakehouseError(f"{table.name} has no rows yet, so there is nothing to erase.")
        self._require_erasable(state)
        reached = [other for other in with_upstream(context.tables) if other is table or table in other.ancestors]
        require_not_paused(context, reached)
        if table.is_ours:
            require_current(table, state)
            self._delete(state)
        result.tables = [other for other in reached if other.is_ours and load(context, other)]
        self._rebuild(derived := [other for other in result.tables if other.upstream])
        if [other for other in derived if table in (other, *other.upstream) and self._erase_frozen_input(other)]:
            self._rebuild(derived)
        result.held = purge(context, result.tables, self._listener)
        self._look_elsewhere()
        return result

    def _require_erasable(self, state: TableState) -> None:
        table, rows = self._table, self._rows(state, ALL_TIME)
        try:
            _ = rows.where(self._condition.holds).schema
        except AnalysisException as error:
            raise LakehouseError(f"--where does not fit {table.name}: {explain(error)} Nothing was changed.") from None
        if _is_source(table):
            return
        frozen = self._frozen_input(table)
        if frozen is not None and self._condition.fits(frozen):
            same = [*table.row_key, *filter(None, [table.upstream[0].event_time])]
            rows = rows.join(frozen, list(dict.fromkeys(same)), "left_anti")
        else:
            rows = self._rows(state, ALL_TIME - _frozen(state))
        if count := rows.where(self._condition.holds).count():
            sources = ", ".join(other.name for other in with_upstream([table]) if not other.upstream)
            advice = (
                "Another engine writes it. Delete them there, and then run this again for the tables downstream."
                if not table.is_ours
                else f"A rebuild would bring them back. Erase them where they come from: {sources}."
            )
            raise LakehouseError(f"{count:,} rows of {table.name} match. {advice} Nothing was changed.")

    def _delete(self, state: TableState) -> None:
        context, table = self._context, self._table
        if not (ranges := ALL_TIME if _is_source(table) else _frozen(state)):
            return
        if commit := with_precedence(context, table, partial(self._delete_rows, ranges)):
            self._listener.committed(commit)
        if QUARANTINE in state.progress.sides:
            with_precedence(context, table, partial(self._delete_quarantined, ranges))

    def _delete_rows(self, ranges: Ranges, state: TableState) -> Commit | None:
        table, matches = self._table, self._rows(state, ranges).where(self._condition.holds)
        if not (count := matches.count()):
            return None
        if table.upstream and state.changed_by_others - _frozen(state):
            raise LakehouseError(f"Another writer has changed {table.name}. First: lakehouse run")
        partitions = frames.partitions_of(matches, table.event_time, table.grain) if table.grain else ALL_TIME
        files = list(state.timeline.files(state.head, partitions))
        origins = self._values(matches, SOURCE_FILE) if _is_source(table) else []
        with Batch(self._context, table, state) as batch:
            rest = self._rows(state, partitions).where(~self._condition.holds)
            batch.write(Output(rest), sum(file.file_size_in_bytes for file in files))
            commit = batch.publish(batch.with_written(state.progress.next("advance")), files)
        self._result.rows, self._result.origins = count, origins
        return commit

    def _delete_quarantined(self, ranges: Ranges, state: TableState) -> Commit | None:
        """Deletes the matching quarantined records. A derived table needs this only where it is frozen."""
        if not settle(self._context.store, state)[QUARANTINE].rows:
            return None
        with Batch(self._context, self._table, state) as batch:
            judged = self._judged(self._table, batch.quarantine, ranges)
            counts = dict(map(tuple, judged.groupBy("_erased").count().collect()))
            self._result.untold = counts.get(None, 0)
            if not counts.get(True):
                return None
            origins = self._values(judged.where("_erased"), "origin")
            batch.keep_in_quarantine(judged.where("_erased IS NOT TRUE").drop("_erased"))
            commit = batch.publish(state.progress.next("retry"))
        self._result.quarantined = counts[True]
        self._result.origins = sorted({*self._result.origins, *origins})
        return commit

    def _judged(self, table: Table, quarantine: DataFrame, ranges: Ranges) -> DataFrame:
        """Adds `_erased`: whether a record matches, by its columns if they can be read and else by its text."""
        condition = self._condition
        by_text = F.when(F.col("record").isNull(), False).otherwise(condition.may_hold_in(F.col("record")))
        if _is_source(table):
            rows = table.read_again(quarantine, block=0)
        else:
            columns = self._rows(self._context.store.reload(table.name), NOTHING).schema
            as_row = F.inline(F.array(F.from_json("record", columns)))
            rows = quarantine.select(F.col("record").alias(RECORD), as_row)
        told = rows.where(condition.can_be_told & F.is_valid_utf8(RECORD)).groupBy(
            F.make_valid_utf8(RECORD).alias("_text")
        )
        verdicts = told.agg(F.bool_or(condition.holds).alias("_told"))
        joined = quarantine.join(verdicts, F.col("record") == F.col("_text"), "left")
        is_in_range = F.lit(True) if ranges == ALL_TIME else within("event_time", ranges)
        return joined.withColumn("_erased", F.coalesce(F.col("_told"), by_text) & is_in_range).drop("_text", "_told")

    def _frozen_input(self, table: Table) -> DataFrame | None:
        return family_of(table).frozen_input(View.of(self._context, [table]), table)

    def _erase_frozen_input(self, table: Table) -> bool:
        """Deletes the matching changes that a table keeps from an expired log. Returns whether there were any."""
        if (frozen := self._frozen_input(table)) is None or not self._condition.fits(frozen):
            return False
        count, family, holds = frozen.where(self._condition.holds).count(), family_of(table), self._condition.holds
        if commit := with_precedence(
            self._context, table, lambda _: family.erase_frozen(View.of(self._context, [table]), table, holds)
        ):
            self._listener.committed(commit)
            self._result.older_changes[table] = count
        return commit is not None

    def _rebuild(self, tables: Sequence[Table]) -> None:
        for table in tables:
            if any(lookup in self._result.tables or lookup is self._table for lookup in table.lookups.values()):
                self._catch_up(list(table.lookups.values()))
                if self._is_stale(table):  # nothing else repairs what came from a lookup
                    backfill = Backfill(self._context, [table], ALL_TIME, self._listener)
                    backfill.run()
                    backfill.require_done([table])
        self._catch_up(tables)

    def _catch_up(self, tables: Sequence[Table]) -> None:
        """Runs the tables until each, in dependency order, has been seen with nothing pending."""
        waiting = list(tables)
        for _ in range(_ROUNDS):
            scheduler = Scheduler(self._context, with_upstream(tables), self._listener)
            scheduler.catch_up()
            scheduler.failures.raise_any()
            while waiting and not ((state := load(self._context, waiting[0])) and state.progress.pending):
                waiting.pop(0)
            if not waiting:
                return
        raise LakehouseError(f"{waiting[0].name} is still pending, so the erasure is not finished. Run it again.")

    def _is_stale(self, table: Table) -> bool:
        progress = self._context.store.reload(table.name).progress
        heads = {read.name: state.head_id for read in table.lookups.values() if (state := load(self._context, read))}
        return progress.lookups != heads or bool(progress.stale & progress.kept)

    def _look_elsewhere(self) -> None:
        for table, state, rows in self._others():
            count = self._count_matches(table, state, rows) if self._condition.fits(rows) else None
            if count:
                self._result.elsewhere[table] = count
            elif count is None and table in self._result.tables:
                self._result.frozen.append(table)

    def _count_matches(self, table: Table, state: TableState, rows: DataFrame) -> int | None:
        """None if the table has a column of the condition's name in another type."""
        try:
            count = rows.where(self._condition.holds).count()
        except PySparkException as error:
            if not (error.getCondition() or "").startswith(_TYPE_ERRORS):
                raise
            return None
        if _frozen(state) and table.has_quarantine and (side := load_side(self._context.store, state, QUARANTINE)).rows:
            count += self._judged(table, self._rows(side, ALL_TIME), _frozen(state)).where("_erased").count()
        return count

    def _others(self) -> Iterator[tuple[Table, TableState, DataFrame]]:
        """Yields the other tables that have rows which no rebuild replaces, with those rows."""
        for table in self._context.tables:
            if table is self._table or (state := load(self._context, table)) is None:
                continue
            if not table.upstream or state.files(_frozen(state)):
                yield table, state, self._rows(state, _frozen(state) if table.upstream else ALL_TIME)
            elif (frozen := self._frozen_input(table)) is not None:
                yield table, state, frozen

    def _rows(self, state: TableState, ranges: Ranges) -> DataFrame:
        rows = self._context.spark.at(state.iceberg, state.head_id)
        return rows if ranges == ALL_TIME else frames.cut(rows, state, ranges)

    def _values(self, rows: DataFrame, name: str) -> list[str]:
        return sorted(row[0] for row in rows.select(name).dropna().distinct().limit(10_000).collect())


def _frozen(state: TableState) -> Ranges:
    return Ranges.between(None, state.progress.frozen or EARLIEST)


def _is_source(table: Table) -> bool:
    """Whether its rows stay erased, since no rebuild and no other engine brings them back."""
    return table.is_ours and not table.upstream
