"""Sees to it that the paths to a reader have moments in common, however they are paced.

Each table takes its inputs as they are when its turn comes, so two that read one busy source might never stop at the
same snapshot. A *barrier* is a snapshot of each table where the paths start. The tables on the way end a batch there,
and then go on. Barriers only bring progress, and a run that loses one makes another: records alone keep rows right.
"""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from lakehouse.declaring.table import Table
from lakehouse.logs import logged
from lakehouse.planning.rebuild import slices
from lakehouse.runtime.moments.histories import Histories, outdated_ranges
from lakehouse.runtime.moments.paths import paths_to
from lakehouse.runtime.view import View
from lakehouse.runtime.work import pending_work

Stops = Mapping[Table, int | None]

# A table with `every` takes a barrier as it finds it, if that is no older than this share of its period.
_FRESH = 0.25


@dataclass
class _Barrier:
    stops: dict[Table, int | None]
    """The snapshot at which each table has reached it."""

    had_turn: set[Table]
    """Each table may move the barrier up to the present once. So a slow one reads what is new, and it does end."""

    moved_at: float = field(default_factory=time.monotonic)
    repairing: set[Table] = field(default_factory=set)
    """The tables that have read up to it, and reach it once they are repaired."""


class Barriers:
    """A run's barriers: at most one for each reader. A table that cannot be read has none, and fails by itself."""

    def __init__(self, first: View, tables: Sequence[Table]) -> None:
        self._first, self._moved = first, {table for table in tables if table.is_ours}
        self._readers: defaultdict[Table, list[Table]] = defaultdict(list)
        for reader in tables:
            for table, inputs in paths_to(reader).inputs.items():
                if inputs:
                    self._readers[table].append(reader)
        self._open: dict[Table, _Barrier] = {}

    def stops(self, view: View, table: Table, *, is_following: bool) -> Stops:
        """Call it as a table's turn begins. Returns the snapshots of its inputs at which its next batch should end."""
        if table not in self._readers or not view.progress(table):
            return {}
        with logged(f"Finding where {table.name} meets another path", logging.INFO):
            stops = self._next_stops(view, table) if is_following else self._stops_at_first(table)
            histories, state = Histories(view), view.built(table)
            # Where it has read as far already, it stays.
            return {
                read: stop if histories.age(read, stop) < histories.age_read(state, read) else position.snapshot
                for read, stop in stops.items()
                if (position := state.position_in(view.built(read))) and histories.age_read(state, read) < math.inf
            }
        return {}

    def follow(self, view: View) -> None:
        """Notes who has reached each barrier, and closes those that all have reached or that one has missed."""
        histories, barriers, self._open = Histories(view), self._open, {}
        for reader, barrier in barriers.items():
            barrier.had_turn -= {table for table in barrier.had_turn if table.name in view.paused}
            with logged(f"Following the paths to {reader.name}", logging.INFO):
                if _are_readable(view, reader) and _is_still_open(histories, reader, barrier):
                    self._open[reader] = barrier

    @property
    def awaited(self) -> set[Table]:
        """The tables whose rest is cut short: they have had their turn, and one more batch reaches a barrier."""
        return {
            table
            for reader, barrier in self._open.items()
            for table in barrier.had_turn - barrier.stops.keys() - barrier.repairing
            if all(read in barrier.stops for read in paths_to(reader).inputs[table])
        }

    @property
    def repairing(self) -> set[Table]:
        """The tables that take no new rows until their repairs are done."""
        return {table for barrier in self._open.values() for table in barrier.repairing}

    def _stops_at_first(self, table: Table) -> Stops:
        """In a run that ends, the paths meet where its own sources end. What others write is taken as it first was."""
        starts = {start for reader in self._readers[table] for start in paths_to(reader).starts} - self._moved
        return {read: state.head_id for read in starts & set(table.upstream) if (state := self._first.state(read))}

    def _next_stops(self, view: View, table: Table) -> Stops:
        for reader in self._readers[table]:
            if _are_readable(view, reader):
                self._take_part(view, reader, table)
        self.follow(view)
        ahead = [r for r in self._readers[table] if r in self._open and table not in self._open[r].stops]
        if not ahead:
            return {}
        reader = min(ahead, key=lambda reader: self._open[reader].moved_at)
        stops = self._open[reader].stops
        return {read: stops[read] for read in paths_to(reader).inputs[table] if read in stops}

    def _take_part(self, view: View, reader: Table, table: Table) -> None:
        paths, histories, barrier = paths_to(reader), Histories(view), self._open.get(reader)
        if barrier and (table in barrier.stops or table in barrier.had_turn):
            return
        if not any(histories.age_read(view.built(table), read) for read in paths.inputs[table]):
            return
        had_turn = {table, *barrier.had_turn} if barrier else {table}
        if barrier and table.every and time.monotonic() - barrier.moved_at < _FRESH * table.every.total_seconds():
            barrier.had_turn = had_turn
        else:
            self._open[reader] = _Barrier({start: view.built(start).head_id for start in paths.starts}, had_turn)


def _are_readable(view: View, reader: Table) -> bool:
    return all(map(view.progress, paths_to(reader).inputs))


def _is_still_open(histories: Histories, reader: Table, barrier: _Barrier) -> bool:
    view, paths = histories.view, paths_to(reader)
    barrier.repairing = set()
    for table, inputs in paths.inputs.items():
        if table in barrier.stops:
            continue
        state, reached = view.built(table), [read for read in inputs if read in barrier.stops]
        ages = [(histories.age_read(state, read), histories.age(read, barrier.stops[read])) for read in reached]
        if any(read < stop or stop == math.inf for read, stop in ages):
            return False
        if len(reached) < len(inputs) or any(read > stop for read, stop in ages):
            continue
        if not (table in paths.repaired_first and outdated_ranges(state)):
            barrier.stops[table] = state.head_id
        elif _is_repaired_soon(view, table):
            barrier.repairing.add(table)
    return len(barrier.stops) < len(paths.inputs)


def _is_repaired_soon(view: View, table: Table) -> bool:
    """Whether one round of slices repairs it. A keyed table has no such slices, and no need to wait for them."""
    outdated, limits = outdated_ranges(view.built(table)), view.context.limits
    work = pending_work(view, table)
    if work is None or outdated & (work.view.blocked | work.view.progress.history):
        return False
    return len(list(islice(slices(work.view, outdated, limits), limits.parallel_slices + 1))) <= limits.parallel_slices
