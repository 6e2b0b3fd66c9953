"""Keeps a run's workers supplied with the slices that the global watermark allows."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from lakehouse.errors import LostRace, SetupError
from lakehouse.kinds.table import Derived, Table
from lakehouse.planning.alignment import Lane, Slice, plan_slices
from lakehouse.planning.backfill import for_newer_code
from lakehouse.planning.progress import LATE_ROWS
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.runtime.batch import Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.failures import Failures
from lakehouse.runtime.lanes import lane_of
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.survey import Survey
from lakehouse.runtime.workers import Workers


class Slices:
    def __init__(self, context: Context, failures: Failures, listener: Listener) -> None:
        self.workers = Workers(context)
        self.gathers_repairs = False
        self.has_gathered = False
        """Whether repairs are waiting for their timer."""

        self.needs_newer_code = False
        """Whether it has met a backfill that it may not do."""

        self._context, self._failures, self._listener = context, failures, listener
        self._is_claimed = False
        self._repair_at: defaultdict[Table, float] = defaultdict(float)
        self._spoiled: defaultdict[Table, Ranges] = defaultdict(Ranges)

    @property
    def under_way(self) -> bool:
        """Whether this run, or another, is rebuilding something that this run waits for."""
        return bool(self.workers) or self._is_claimed

    def start(self, within: Mapping[Derived, Ranges]) -> bool:
        """Starts what may start of each table's ranges `within`. True if there was any."""
        self.has_gathered = False
        surveys, lanes = {}, {}
        for table, ranges in within.items():
            if found := self._lane(table, ranges):
                surveys[table.name], lanes[table.name] = found
        self._is_claimed = any(Ranges.union(lanes[name].claimed) & within[s.table] for name, s in surveys.items())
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
                commit = task.outcome.result()
            except LostRace:
                self._spoiled[table] |= ranges
            except Exception as error:
                self._failures.add(table, error, task.slice.cause, ranges)
            else:
                self._spoiled[table] = (self._spoiled[table] | ranges) & commit.state.progress.pending
                self._failures.rebuilt(table, commit.state.progress.pending)
                yield commit

    def _lane(self, table: Derived, within: Ranges) -> tuple[Survey, Lane] | None:
        if not within or self._failures.stops(table):
            return None
        try:
            found = lane_of(self._context, table)
            if table in self._failures:
                self._failures.rebuilt(table, self._context.store.reload(table.name).progress.pending)
        except Exception as error:
            self._failures.add(table, error)
            return None
        if found is None:
            return None
        survey, lane = found
        code = self._context.code
        forbidden = for_newer_code(lane.view.progress, code.digest, code.loaded_at)
        if forbidden and not self.needs_newer_code:
            self.needs_newer_code = True
            self._listener.warned(
                f"{table.name} is being backfilled by code that has changed since this run began. "
                "This run leaves those ranges alone, and has the old code until it is started again."
            )
        wanted = {c: (r & within) - forbidden for c, r in lane.wanted.items() if not self._failures.is_paused(table, c)}
        if wanted.get(LATE_ROWS) and self.gathers_repairs and time.monotonic() < self._repair_at[table]:
            self.has_gathered = True
            del wanted[LATE_ROWS]
        return survey, replace(lane, wanted=wanted)

    def _start(self, found: Survey, slice_: Slice) -> None:
        """Where live data spoiled a first try, the second is exclusive, and so is kept to those partitions."""
        spoiled = self._spoiled[found.table]
        exclusive = slice_.ranges.start in spoiled
        ranges = slice_.ranges & spoiled if exclusive else slice_.ranges - spoiled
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
