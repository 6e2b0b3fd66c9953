"""Backfills: makes a range of some tables pending, and rebuilds it there and downstream."""

import hashlib
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

from lakehouse.errors import Discontinuity, LakehouseError, LostRace, SetupError
from lakehouse.kinds.table import Computed, Derived, Keyed, Table
from lakehouse.planning.backfill import after_request, already_rebuilt
from lakehouse.planning.progress import BACKFILL, Request
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Grain, Ranges
from lakehouse.planning.times import greatest, show_instant
from lakehouse.runtime.advance import advance
from lakehouse.runtime.batch import Batch, Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.races import insist
from lakehouse.runtime.rebuilder import Rebuilder
from lakehouse.runtime.refresh import refresh
from lakehouse.runtime.runner import Runner
from lakehouse.runtime.survey import is_behind, load, load_upstream, require_current, survey


class Backfill(Rebuilder):
    """A run that does only what one request needs, and leaves live data to others.

    Args:
        launch: Names what launched it. Asking again in that name, with the same code, repeats nothing.
    """

    def __init__(
        self,
        context: Context,
        tables: Sequence[Computed],
        ranges: Ranges,
        listener: Listener | None = None,
        launch: str | None = None,
    ) -> None:
        self._asked, self._ranges = tables, ranges
        self._moved = [t for t in with_followers(context.tables, tables) if t in tables or _is_built(context, t)]
        super().__init__(context, with_upstream(self._moved), listener)
        code = context.code.digest
        self._cause = BACKFILL + _digest(launch or uuid.uuid4().hex, code)
        self._request = Request(datetime.now(UTC), code, _digest(sorted(t.name for t in tables), list(ranges), code))
        self._resumed: set[str] = set()

    @property
    def followers(self) -> list[Computed]:
        return [table for table in self._moved if table not in self._asked]

    @property
    def has_work(self) -> bool:
        """False if there were no rows in the range."""
        records = (self._progress(table) for table in self._asked if isinstance(table, Derived))
        return all(record and self._cause in record.requests for record in records)

    def run(self) -> None:
        """Returns when no more can be done. Then call `require_done`."""
        self.request()
        self.catch_up()
        for table in self._moved:  # last, so that each key is computed once
            if isinstance(table, Keyed) and not self.failures.stops(table):
                self._insist(table, partial(refresh, self._context, table))

    def request(self) -> None:
        self._build_inputs()
        records = [self._progress(table) for table in self._moved]
        key = self._request.key
        self._resumed = {c for p in records if p for c in p.causes.keys() & p.requests if p.requests[c].key == key}
        if self._resumed - {self._cause}:
            self._listener.noted("The same backfill was begun before. What it finished is not rebuilt again.")
        for table in self._moved:
            if any(map(self.failures.stops, table.upstream)):
                continue
            if isinstance(table, Derived):
                mark = self._mark if table in self._asked else partial(advance, self._context)
                self._insist(table, partial(mark, table))
            elif table in self._asked:
                self._insist(table, partial(self._mark_every_key, table))

    def require_done(self, tables: Sequence[Computed]) -> None:
        for table in tables:
            left = Ranges.union(self._own(self._progress(table)).values())
            if left or self.failures.stops(table):
                self.failures.raise_any(with_upstream([table]))
                raise LakehouseError(
                    f"{table.name} is still pending for {left.at_most(1)}. To see what it waits for: lakehouse status"
                )

    def _build_inputs(self) -> None:
        """Tables upstream take in new data only if there is no going on without."""

        def are_there() -> bool:
            return not any(
                isinstance(load_upstream(self._context, t), str) or is_behind(self._context, t) for t in self._asked
            )

        if not are_there():
            read = with_upstream(upstream for table in self._asked for upstream in table.upstream)
            Runner(self._context, read, self._listener, self.failures).catch_up(until=are_there)

    def _mark(self, table: Derived) -> Iterator[Commit]:
        """All of time also starts over from the inputs as they are, in the columns that the code now gives."""
        before = self._progress(table)
        is_known = before is not None and bool(before.requests.keys() & {self._cause, *self._resumed})
        restarts = self._ranges == ALL_TIME and not is_known
        try:
            yield from advance(self._context, table, restart_for=self._cause if restarts else None)
        except Discontinuity:
            if self._ranges != ALL_TIME:
                raise
            yield from advance(self._context, table, restart_for=self._cause)  # it marks all that was done, too
        found = survey(self._context, table)
        if found is None:
            raise LakehouseError(f"{table.name} cannot be built before what it reads. Start with: lakehouse run")
        if not found.is_intact:
            raise LostRace("another writer keeps changing it or expiring its inputs")
        progress = found.state.progress
        if (floor := greatest([progress.expired, progress.frozen])) and self._ranges.start < floor:
            self._listener.warned(f"Because of retention, {table.name} is not rebuilt before {show_instant(floor)}.")
        done = already_rebuilt(progress, self._resumed) if progress.lookups == found.lookups else NOTHING
        if record := after_request(found.as_recorded(), self._ranges, self._cause, self._request, done):
            yield Batch(self._context, table, found.state).publish(record)

    def _mark_every_key(self, table: Computed) -> Iterator[Commit]:
        if (state := load(self._context, table)) and self._cause not in state.progress.requests:
            require_current(table, state)
            record = state.progress.next("request").mark(ALL_TIME, Grain.DAY, self._cause)
            yield Batch(self._context, table, state).publish(record.remember(self._cause, self._request, ALL_TIME))

    def _insist(self, table: Table, work: Callable[[], Iterable[Commit]]) -> None:
        try:
            insist(self._context.store, table.name, lambda: self._report(work()))
        except SetupError:
            raise
        except Exception as error:
            self._fail(table, error)

    def _takes(self, cause: str) -> bool:
        return cause == self._cause or cause in self._resumed

    def _is_due(self, table: Table) -> bool:
        """No slice starts before the end of a source's backlog, and there may be no live run to reach it."""
        return super()._is_due(table) if table.upstream else is_behind(self._context, table)


def with_followers(project: Iterable[Table], tables: Sequence[Computed]) -> list[Computed]:
    """`tables` and all into which their rows flow, in dependency order. A lookup's readers do not follow it."""
    found: list[Computed] = []
    for table in with_upstream([*project, *tables]):
        if isinstance(table, Computed) and (table in tables or any(i.table in found for i in table.inputs.values())):
            found.append(table)
    return found


def _is_built(context: Context, table: Table) -> bool:
    return load(context, table) is not None


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:8]
