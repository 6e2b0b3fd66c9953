"""Keeps a run's workers supplied with the slices that the global watermark allows."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from lakehouse.errors import LostRace, SetupError
from lakehouse.kinds.table import Derived, Table
from lakehouse.planning.alignment import Lane, Slice, plan_slices
from lakehouse.planning.backfill import for_newer_code
from lakehouse.planning.progress import LATE_ROWS, Progress
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.runtime.batch import Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.damage import with_missing_file_explained
from lakehouse.runtime.failures import Failures
from lakehouse.runtime.lanes import lane_of, waiting_for_lookups
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.races import Races
from lakehouse.runtime.survey import Survey, load
from lakehouse.runtime.workers import Task, Workers

Wanted = Mapping[str, Ranges]


class Slices:
    def __init__(self, context: Context, failures: Failures, listener: Listener, leaves_history: bool) -> None:
        self.workers = Workers(context)
        self.gathers_repairs = False
        self.has_gathered = False
        """Whether repairs are waiting for their timer."""

        self.needs_newer_code = False
        """Whether it has met a backfill that it may not do."""

        self._context, self._failures, self._listener = context, failures, listener
        self._leaves_history, self._is_claimed = leaves_history, False
        self._races = Races()
        self._repair_at: defaultdict[Table, float] = defaultdict(float)
        self._spoiled: defaultdict[Table, Ranges] = defaultdict(Ranges)

    @property
    def under_way(self) -> bool:
        """Whether this run, or another, is rebuilding something that this run waits for."""
        return bool(self.workers) or self._is_claimed

    def start(self, tables: Mapping[Derived, Wanted | None]) -> bool:
        """Starts what may start of each table's wanted ranges, or of all its pending ones. True if there was any."""
        self.has_gathered = False
        surveys, lanes = {}, {}
        for table, wanted in tables.items():
            if found := self._lane(table, wanted):
                surveys[table.name], lanes[table.name] = found
        self._is_claimed = any(map(_awaits_a_claim, lanes.values()))
        context = self._context
        chosen = plan_slices(
            lanes, context.limits, context.max_drift, context.limits.parallel_slices - len(self.workers)
        )
        for slice_ in chosen:
            self._start(surveys[slice_.table], slice_)
        self._set_timers(surveys, lanes, chosen)
        return bool(chosen)

    def finished(self) -> Iterator[Commit]:
        for task in self.workers.finished():
            table, ranges = task.table, task.slice.ranges
            try:
                commit = self._outcome(task)
            except LostRace:
                self._spoiled[table] |= ranges
            except Exception as error:
                self._context.require_spark_alive(error)
                self._failures.add(
                    table, with_missing_file_explained(self._context, table, error), task.slice.cause, ranges
                )
            else:
                self._races.won(table.name)
                self._spoiled[table] = (self._spoiled[table] | ranges) & commit.state.progress.pending
                self._failures.rebuilt(table, commit.state.progress.pending)
                yield commit

    def _outcome(self, task: Task) -> Commit:
        try:
            return task.outcome.result()
        except LostRace as error:
            # Slices that began together may all lose to one commit, so only a second try counts.
            if task.claim.exclusive:
                self._races.lost(task.table.name, error)
            raise

    def _lane(self, table: Derived, wanted: Wanted | None) -> tuple[Survey, Lane] | None:
        if wanted == {} or self._failures.stops(table):
            return None
        try:
            if (state := load(self._context, table)) is None:
                return None
            self._failures.rebuilt(table, state.progress.pending)
            self._forbidden(table, state.progress)
            found = lane_of(self._context, table) if state.progress.pending else None
        except Exception as error:
            self._failures.add(table, with_missing_file_explained(self._context, table, error))
            return None
        if found is None:
            return None
        survey, lane = found
        allowed = lane.view.progress.pending - self._forbidden(table, lane.view.progress) - waiting_for_lookups(survey)
        if self._leaves_history:
            allowed -= lane.view.progress.history
        wanted = {
            cause: (ranges & allowed) - self._failures.paused_ranges(table, cause)
            for cause, ranges in (lane.wanted if wanted is None else wanted).items()
        }
        if wanted.get(LATE_ROWS) and self.gathers_repairs and time.monotonic() < self._repair_at[table]:
            self.has_gathered = True
            del wanted[LATE_ROWS]
        return survey, replace(lane, wanted=wanted)

    def _forbidden(self, table: Table, progress: Progress) -> Ranges:
        code = self._context.code
        forbidden = for_newer_code(progress, code.digest, code.loaded_at)
        if forbidden and not self.needs_newer_code:
            self.needs_newer_code = True
            self._listener.warned(
                f"{table.name} has a backfill by code that has changed since this run began. "
                "This run leaves those ranges alone, and has the old code until it is started again."
            )
        return forbidden

    def _start(self, found: Survey, slice_: Slice) -> None:
        """What failed or was spoiled is tried again apart from the rest, and what was spoiled exclusively."""
        ranges, spoiled = slice_.ranges, self._spoiled[found.table]
        for tried in (spoiled, self._failures.failed_ranges(found.table, slice_.cause)):
            ranges = ranges & tried if ranges.start in tried else ranges - tried
        exclusive = ranges.start in spoiled
        try:
            self.workers.start(found, slice_._replace(ranges=ranges), exclusive)
        except SetupError:
            raise
        except Exception as error:
            self._failures.add(found.table, error, slice_.cause, ranges)

    def _set_timers(self, surveys: Mapping[str, Survey], lanes: Mapping[str, Lane], chosen: Sequence[Slice]) -> None:
        """Once all the repairs that a table had gathered are started, it gathers again."""
        for name in {slice_.table for slice_ in chosen}:
            lane, started = lanes[name], Ranges.union(slice_.ranges for slice_ in chosen if slice_.table == name)
            repairs = lane.wanted.get(LATE_ROWS, NOTHING) - lane.view.blocked - Ranges.union(lane.claimed)
            if repairs and not repairs - started:
                every = self._context.limits.repair_every
                self._repair_at[surveys[name].table] = time.monotonic() + every.total_seconds()


def _awaits_a_claim(lane: Lane) -> bool:
    pending = lane.view.progress.pending_by_cause
    awaited = Ranges.union(ranges | pending.get(cause, NOTHING) for cause, ranges in lane.wanted.items())
    return any(claim & awaited for claim in lane.claimed)
