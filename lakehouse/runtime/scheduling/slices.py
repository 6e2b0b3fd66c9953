"""Chooses the slices that a run starts, as far as the global watermark, claims and failures allow."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from lakehouse.declaring.table import Table
from lakehouse.planning.alignment import PendingWork, Slice, plan_slices
from lakehouse.planning.backfill import for_newer_code
from lakehouse.planning.progress import LATE_ROWS
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.steps import Step
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.scheduling.damage import with_missing_file_explained
from lakehouse.runtime.scheduling.failures import Failures
from lakehouse.runtime.scheduling.scope import Scope
from lakehouse.runtime.view import View
from lakehouse.runtime.work import pending_work, rebuild_step


class Slices:
    def __init__(self, tables: Collection[Table], scope: Scope, failures: Failures, listener: Listener) -> None:
        self.gathers_repairs = False
        self.has_gathered = False
        """Whether repairs of late rows are being held back until `repair_every` has passed."""

        self.awaits_claim = False
        """Whether a slice that this run waits for is under way, in any run."""

        self.needs_newer_code = False
        """Whether this run has met a backfill that newer code asked for, and that it must leave alone."""

        self._tables = {table.name: table for table in tables}
        self._scope, self._failures, self._listener = scope, failures, listener
        self._repair_at: defaultdict[str, float] = defaultdict(float)
        self._overtaken: defaultdict[str, Ranges] = defaultdict(Ranges)

    def choose(self, view: View, room: int, urgent: Collection[Table]) -> list[tuple[Table, Step]]:
        """Up to `room` slices to start now. The repairs of `urgent` tables are not gathered."""
        self.has_gathered, work = False, {}
        for table in urgent:
            self._repair_at.pop(table.name, None)
        for table, wanted in self._scope.wanted(view).items():
            if table.name in self._tables and (found := self._work(view, table, wanted)):
                work[table.name] = found
        self.awaits_claim = any(map(_awaits_a_claim, work.values()))
        chosen = plan_slices(work, view.context.limits, view.context.max_drift, room)
        self._set_timers(view, work, chosen)
        return [self._step(view, work[slice_.table], slice_) for slice_ in chosen]

    def is_second_try(self, step: Step) -> bool:
        """Whether another commit overtook this slice before. It then claims exclusively, to block live batches."""
        return step.ranges.start in self._overtaken[step.table]

    def tried(self, step: Step, pending: Ranges) -> None:
        """Records that a slice ended without failing. What is still `pending` was overtaken by another commit."""
        self._overtaken[step.table] = (self._overtaken[step.table] | step.ranges) & pending

    def _work(self, view: View, table: Table, wanted: Mapping[str, Ranges]) -> PendingWork | None:
        if self._failures.stops(table):
            return None
        forbidden = self._forbidden(view, table)
        try:
            work = pending_work(view, table)
        except Exception as error:
            self._failures.add(table, with_missing_file_explained(view.context, table, error))
            return None
        if work is None:
            return None
        left_alone = forbidden | work.awaits_lookups
        allowed = {c: ranges - left_alone - self._failures.ranges_backing_off(table, c) for c, ranges in wanted.items()}
        if allowed.get(LATE_ROWS) and self.gathers_repairs and time.monotonic() < self._repair_at[table.name]:
            self.has_gathered = True
            del allowed[LATE_ROWS]
        return replace(work, wanted=allowed)

    def _forbidden(self, view: View, table: Table) -> Ranges:
        code = view.context.code
        forbidden = for_newer_code(view.built(table).progress, code.digest, code.loaded_at)
        if forbidden and not self.needs_newer_code:
            self.needs_newer_code = True
            self._listener.warned(
                f"{table.name} has a backfill by code that has changed since this run began. "
                "This run leaves those ranges alone, and has the old code until it is started again."
            )
        return forbidden

    def _step(self, view: View, work: PendingWork, slice_: Slice) -> tuple[Table, Step]:
        """Turns a slice into a step. Ranges that failed or were overtaken are retried apart from the rest."""
        table, ranges = self._tables[slice_.table], slice_.ranges
        for tried in (self._overtaken[table.name], self._failures.failed_ranges(table, slice_.cause)):
            ranges = ranges & tried if ranges.start in tried else ranges - tried
        step = rebuild_step(table.name, slice_.cause, work, ranges)
        lookups = sum(view.built(lookup).size for lookup in table.lookups.values())
        return table, replace(step, size=(step.size or 0) + lookups)

    def _set_timers(self, view: View, work: Mapping[str, PendingWork], chosen: Sequence[Slice]) -> None:
        """Restarts a table's `repair_every` timer once all its waiting repairs have started."""
        for name in {slice_.table for slice_ in chosen}:
            started = Ranges.union(slice_.ranges for slice_ in chosen if slice_.table == name)
            repairs = work[name].wanted.get(LATE_ROWS, NOTHING) & work[name].ready
            if repairs and not repairs - started:
                self._repair_at[name] = time.monotonic() + view.context.limits.repair_every.total_seconds()


def _awaits_a_claim(work: PendingWork) -> bool:
    pending = work.view.progress.pending_by_cause
    awaited = Ranges.union(ranges | pending.get(cause, NOTHING) for cause, ranges in work.wanted.items())
    return any(claim & awaited for claim in work.claimed)
