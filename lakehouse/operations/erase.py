"""`erase`: deletes rows, rebuilds all that derives from them, and purges every file that held either.

Each step checks the lake as it is, so running the same command again finishes an erasure that was stopped.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame

from lakehouse.column_names import SOURCE_FILE
from lakehouse.declaring.table import Output, Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.execution.copies import forget_copies
from lakehouse.operations.backfill import Backfill
from lakehouse.operations.catching_up import catch_up
from lakehouse.operations.erasure import Erasure
from lakehouse.operations.lineage import made_from
from lakehouse.operations.matching import Matcher, is_source
from lakehouse.operations.purge import purge
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.times import EARLIEST
from lakehouse.readers.changes.old_values import old_row_matches, without_old_values
from lakehouse.runtime.control import require_not_paused
from lakehouse.runtime.create import require_current
from lakehouse.runtime.families import frames
from lakehouse.runtime.family import family_of, load
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.precedence import with_precedence
from lakehouse.runtime.scheduling.failures import Failures
from lakehouse.runtime.view import View
from lakehouse.runtime.work import finish_renames
from lakehouse.spark.condition import Condition
from lakehouse.spark.failures import explain
from lakehouse.spark.tables import Writers
from lakehouse.storage.history.state import TableState
from lakehouse.storage.lake.orphans import has_removed_rows
from lakehouse.storage.sides import MEMORY, QUARANTINE, load_side, settle
from lakehouse.writing.appending import Appending
from lakehouse.writing.batch import Batch, Commit


class Erase:
    def __init__(self, context: Context, table: Table, condition: Condition, listener: Listener) -> None:
        self._context, self._table, self._condition, self._listener = context, table, condition, listener
        self.result = Erasure(table, condition.sql)
        """It tells what is left after an error too."""

        self._matcher, self._failures = Matcher(context, condition), Failures(listener)

    def run(self) -> Erasure:
        """Raises if a step fails, after it has done all that does not depend on that step."""
        context, table, result = self._context, self._table, self.result
        if (state := load(context, table)) is None:
            raise LakehouseError(f"{table.name} has no rows yet, so there is nothing to erase.")
        self._require_erasable(state)
        reached, undeclared = made_from(context, table)
        require_not_paused(context, reached)
        if table.is_ours:
            require_current(table, state)
        view = finish_renames(View.of(context, reached))
        result.tables = [other for other in reached if other.is_ours and view.state(other)]
        result.undeclared = [name for name in undeclared if context.store.catalog.table_exists(name)]
        try:
            self._erase(state)
        except Exception as error:
            raise LakehouseError(f"{explain(error)}\nThe erasure is not finished. The same command goes on.") from error
        return result

    def _erase(self, state: TableState) -> None:
        context, table, result = self._context, self._table, self.result
        if table.is_ours:
            self._delete(state)
        elif has_removed_rows(state):
            result.held.append(f"{table.name} has old files with deleted rows. Its owner must compact and expire it.")
        done = self._rebuild(result.tables)
        direct = (other for other in done if other.is_computed and table in (other, *other.upstream))
        if [other for other in direct if self._erase_frozen_input(other)]:
            done = self._rebuild(done)
        if stale := [other for other in done if self._has_stale_quarantine(other)]:
            done = self._rebuild(done, whole=stale)
        for other in done:
            sides = context.store.reload(other.name).progress.sides
            if not all(family_of(other).uses_side(other, side) for side in sides):
                with_precedence(context, other, partial(self._empty_unused_sides, other))
        purged = purge(context, done, self._listener, self._matcher.judges_of_orphans(table))
        result.purged, result.held = done, [*result.held, *purged.held, *purged.in_use]
        self._forget_copies(state, done)
        self._look_elsewhere()
        self._failures.raise_any()
        if behind := [other.name for other in result.tables if other not in done]:
            raise LakehouseError(f"{behind[0]} has yet to follow its inputs. To see why: lakehouse status")
        if purged.in_use:
            raise LakehouseError(purged.in_use[0])

    def _forget_copies(self, own: TableState, purged: Sequence[Table]) -> None:
        store = self._context.store
        owners = [store.reload(table.name) for table in purged]
        sides = [load_side(store, owner, side) for owner in owners for side in owner.progress.sides]
        try:
            forget_copies(self._context, [own, *owners, *sides])
        except PySparkException as error:
            self.result.held.append(
                f"Spark's executors may keep copies of the rows for look-ups: {explain(error)} "
                "If they cannot run Python they have none, so declare the lake with cache_gb=0."
            )

    def _require_erasable(self, state: TableState) -> None:
        table, rows = self._table, self._matcher.rows(state, ALL_TIME)
        try:
            _ = rows.where(self._condition.holds).schema
        except AnalysisException as error:
            raise LakehouseError(f"--where does not fit {table.name}: {explain(error)} Nothing was changed.") from None
        if is_source(table):
            return
        frozen = self._frozen_input(table)
        if frozen is not None and self._condition.fits(frozen):
            rows = rows.join(frozen, list(dict.fromkeys(table.input_row_columns)), "left_anti")
        else:
            rows = self._matcher.rows(state, ALL_TIME - _frozen(state))
        count = rows.where(self._condition.holds).count()
        if table.is_ours and table.grain:
            count += self._matcher.count_quarantined(table, state, ALL_TIME - _frozen(state))
        elif table.is_ours and frozen is None:
            count += self._matcher.count_quarantined(table, state, ALL_TIME)
        if count:
            sources = ", ".join(other.name for other in with_upstream([table]) if not other.is_computed)
            advice = (
                "Another engine writes it. Delete them there, and then run this again for the tables downstream."
                if not table.is_ours
                else f"A rebuild would bring them back. Erase them where they come from: {sources}."
            )
            raise LakehouseError(f"{count:,} rows of {table.name} match. {advice} Nothing was changed.")

    def _delete(self, state: TableState) -> None:
        context, table = self._context, self._table
        if not (ranges := ALL_TIME if is_source(table) else _frozen(state)):
            return
        if commit := with_precedence(context, table, partial(self._delete_rows, ranges)):
            self._listener.committed(commit)
        if QUARANTINE in state.progress.sides:
            with_precedence(context, table, partial(self._delete_quarantined, ranges))
        if MEMORY in state.progress.sides and is_source(table):
            with_precedence(context, table, self._delete_remembered)

    def _delete_rows(self, ranges: Ranges, state: TableState) -> Commit | None:
        table, rows, holds = self._table, self._matcher.rows(state, ranges), self._condition.holds
        was_matched = old_row_matches(rows, self._condition)  # A later update keeps the values that it replaced.
        matches, touched = rows.where(holds), rows.where(holds | was_matched)
        if not (count := matches.count()) and touched.isEmpty():
            return None
        if table.is_computed and state.changed_by_others - _frozen(state):
            raise LakehouseError(f"Another writer has changed {table.name}. First: lakehouse run")
        partitions = frames.partitions_of(touched, table.event_time, table.grain) if table.grain else ALL_TIME
        files = list(state.timeline.files(state.head, partitions))
        origins = self._values(matches, SOURCE_FILE) if is_source(table) and SOURCE_FILE in rows.columns else []
        with Batch(self._context, table, state) as batch:
            rest = without_old_values(self._matcher.rows(state, partitions).where(~holds), was_matched)
            Appending(batch, sum(file.file_size_in_bytes for file in files)).write(Output(rest))
            commit = batch.publish(batch.with_written(state.progress.next("advance")), files)
        self.result.rows, self.result.origins = count, origins
        return commit

    def _delete_quarantined(self, ranges: Ranges, state: TableState) -> Commit | None:
        """Deletes the matching quarantined records. A derived table needs this only where it is frozen."""
        if not settle(self._context.store, state)[QUARANTINE].rows:
            return None
        with Batch(self._context, self._table, state) as batch:
            judged = self._matcher.judged(self._table, batch.quarantine, ranges)
            counts = dict(map(tuple, judged.groupBy("_erased").count().collect()))
            self.result.untold = counts.get(None, 0)
            if not counts.get(True):
                return None
            origins = self._values(judged.where("_erased"), "origin")
            batch.replace_side(QUARANTINE, judged.where("_erased IS NOT TRUE").drop("_erased"), Writers.BY_PARTITION)
            commit = batch.publish(state.progress.next("retry"))
        self.result.quarantined = counts[True]
        self.result.origins = sorted({*self.result.origins, *origins})
        return commit

    def _delete_remembered(self, state: TableState) -> Commit | None:
        """A reference remembers the keys that it has deleted."""
        with Batch(self._context, self._table, state) as batch:
            rows = self._matcher.rows(load_side(self._context.store, state, MEMORY), ALL_TIME)
            if not self._condition.fits(rows) or rows.where(self._condition.holds).isEmpty():
                return None
            batch.replace_side(MEMORY, rows.where(~self._condition.holds), Writers.AS_COMPUTED)
            return batch.publish(state.progress.next("advance"))

    def _empty_unused_sides(self, table: Table, state: TableState) -> Commit | None:
        """No batch looks after a side table that only earlier code used."""
        sides = settle(self._context.store, state)
        unused = [side for side, stored in sides.items() if stored.size and not family_of(table).uses_side(table, side)]
        if not unused:
            return None
        if table.is_computed and state.changed_by_others:
            raise LakehouseError(f"Another writer has changed {table.name}. First: lakehouse run")
        with Batch(self._context, table, state) as batch:
            for side in unused:
                batch.replace_in_side(side, ALL_TIME)
            return batch.publish(state.progress.next("advance"))

    def _has_stale_quarantine(self, table: Table) -> bool:
        """Whether a keyed table still has matching rows in quarantine, whose keys no change of its input has named."""
        if table.grain or not (table.is_computed and table.has_quarantine):
            return False
        state = self._context.store.reload(table.name)
        return bool(self._matcher.count(table, state, self._matcher.rows(state, NOTHING), ALL_TIME))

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
            self.result.older_changes[table] = count
        return commit is not None

    def _rebuild(self, tables: Sequence[Table], whole: Collection[Table] = ()) -> list[Table]:
        """Brings the tables up to date, and computes those in `whole` again. Returns those for which that worked."""
        for table in (table for table in tables if table.is_computed):
            if table in whole or self._has_stale_lookups(table):  # Nothing else repairs what came from a lookup.
                try:
                    backfill = Backfill(self._context, [table], ALL_TIME, self._listener)
                    backfill.run()
                    backfill.require_done([table])
                except LakehouseError as error:
                    self._failures.add(table, error)
        return catch_up(self._context, tables, self._listener, self._failures)

    def _has_stale_lookups(self, table: Table) -> bool:
        """Whether rows may have come from a lookup before the erasure, or from one that its code no longer has."""
        lookups = list(table.lookups.values())
        is_former_reader = table is not self._table and self._table not in table.ancestors
        if not is_former_reader and {self._table, *self.result.tables}.isdisjoint(lookups):
            return False
        catch_up(self._context, lookups, self._listener, self._failures)
        progress = self._context.store.reload(table.name).progress
        heads = {read.name: state.head_id for read in table.lookups.values() if (state := load(self._context, read))}
        return progress.lookups != heads or bool(progress.stale & progress.kept)

    def _look_elsewhere(self) -> None:
        for table, state, rows in self._others():
            count = self._matcher.count(table, state, rows, _frozen(state))
            if count:
                self.result.elsewhere[table] = count
            elif count is None and table in self.result.tables:
                self.result.frozen.append(table)

    def _others(self) -> Iterator[tuple[Table, TableState, DataFrame]]:
        """Yields the other tables that have rows which no rebuild replaces, with those rows."""
        store = self._context.store
        for table in self._context.tables:
            if table is self._table or (state := load(self._context, table)) is None:
                continue
            stored = [state, *(load_side(store, state, side) for side in state.progress.sides.keys() & {QUARANTINE})]
            if not table.is_computed or any(each.files(_frozen(state)) for each in stored):
                yield table, state, self._matcher.rows(state, _frozen(state) if table.is_computed else ALL_TIME)
            elif (frozen := self._frozen_input(table)) is not None:
                yield table, state, frozen

    def _values(self, rows: DataFrame, name: str) -> list[str]:
        return sorted(row[0] for row in rows.select(name).dropna().distinct().limit(10_000).collect())


def _frozen(state: TableState) -> Ranges:
    return Ranges.between(None, state.progress.frozen or EARLIEST)
