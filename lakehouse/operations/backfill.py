"""Backfills: makes a range of some tables pending, and rebuilds it there and downstream."""

import hashlib
import uuid
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial

from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.planning.progress import BACKFILL, Progress, Request
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.runtime.control import require_not_paused
from lakehouse.runtime.families.reads import unready_input
from lakehouse.runtime.families.successors.need import is_superseded
from lakehouse.runtime.family import Asked, family_of
from lakehouse.runtime.listener import Listener, report
from lakehouse.runtime.moments.choosing import at_one_moment
from lakehouse.runtime.moments.paths import with_paths
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.races import insist
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.runtime.scheduling.damage import diagnosed
from lakehouse.runtime.scheduling.failures import Failures
from lakehouse.runtime.scheduling.scope import History
from lakehouse.runtime.view import View
from lakehouse.runtime.work import finish_renames, step_beside_runs
from lakehouse.writing.batch import Commit


class Cancelled(LakehouseError):
    """Someone has cancelled the backfill that this run was doing."""


class Backfill:
    """A run that does only what one request needs, and leaves live data to others.

    Args:
        launch: Names what launched it. Asking again in that name, with the same code, repeats nothing.
    """

    def __init__(
        self,
        context: Context,
        tables: Sequence[Table],
        ranges: Ranges,
        listener: Listener | None = None,
        launch: str | None = None,
    ) -> None:
        self._context, self._asked, self._ranges, self._listener = context, tables, ranges, listener or Listener()
        self.failures = Failures(self._listener)
        self._view = finish_renames(View.of(context, followers := with_followers(context.tables, tables)))
        self._moved = [table for table in followers if table in tables or self._view.state(table)]
        logic = sorted((table.name, table.version, table.shape, table.fingerprint) for table in tables)
        self.cause = BACKFILL + _digest(launch or uuid.uuid4().hex, logic)
        self._request = Request(
            datetime.now(UTC), context.code.digest, _digest(logic, list(ranges)), launch=launch or ""
        )
        self._resumed: set[str] = set()

    @property
    def followers(self) -> list[Table]:
        """The tables downstream that follow now. One that is paused follows when it is resumed."""
        paused = {table for table in with_paths(self._moved) if table.name in self._view.paused}
        return [t for t in self._moved if t not in self._asked and paused.isdisjoint({t, *t.ancestors})]

    @property
    def has_work(self) -> bool:
        """Whether the backfill was recorded in its tables. It is not if there were no rows in the range."""
        records = (self._view.progress(table) for table in self._asked if table.grain)
        return all(record and self.cause in record.requests for record in records)

    def run(self) -> None:
        """Requests the backfill and rebuilds until no more can be done. Call `require_done` afterwards."""
        self.request()
        self._catch_up(with_upstream(self._moved), History(self._is_own, ingests=True))
        # Keyed tables and their readers come last, so that each key is computed once.
        # So does a table whose other path had yet to take in the rows that the backfilled one now has.
        view = self._view = self._view.reloaded(self._view.tables)
        last = {t for t in self._moved if not t.grain or self._is_held_back(view, t)}
        self._catch_up(with_paths(table for table in self._moved if table in last or last & table.ancestors))

    def request(self) -> None:
        require_not_paused(self._context, self._asked)
        self._build_inputs()
        records, key = filter(None, map(self._view.progress, self._moved)), self._request.key
        requests = ((cause, request, record) for record in records for cause, request in record.requests.items())
        self._resumed = {c for c, r, record in requests if c in record.causes and r.key == key and not r.is_cancelled}
        if self._resumed - {self.cause}:
            self._listener.noted("The same backfill was begun before. What it finished is not rebuilt again.")
        asked = Asked(self._ranges, self.cause, self._request, self._resumed)
        for table in self._moved:
            if self.failures.stops_upstream(table):
                continue
            if table in self._asked:
                self._insist(table, partial(family_of(table).mark, table=table, asked=asked))
            elif table.grain:  # it notes what is now pending upstream
                self._insist(table, partial(step_beside_runs, table=table))

    def require_done(self, tables: Sequence[Table]) -> None:
        view = self._view = self._view.reloaded(self._moved)
        for table in tables:
            record = view.progress(table) or Progress(0, "")
            if any(request.is_cancelled for cause, request in record.requests.items() if self._is_own(cause)):
                raise Cancelled(f"The backfill of {table.name} was cancelled. To see what is left: lakehouse status")
            left = Ranges.union(ranges for cause, ranges in record.causes.items() if self._is_own(cause))
            if left or self.failures.stops(table):
                self.failures.raise_any(with_upstream([table]))
                raise LakehouseError(
                    f"{table.name} is still pending for {left.at_most(1)}. To see what it waits for: lakehouse status"
                )

    def _build_inputs(self) -> None:
        """Runs the tables upstream, while inputs are unbuilt, superseded, in a backlog or of different moments.

        A table that is superseded itself has no range to rebuild until it is replaced.
        """
        first = with_upstream(upstream for table in self._asked for upstream in table.upstream)
        if self._ranges != ALL_TIME:
            first = with_upstream([*first, *(table for table in self._asked if is_superseded(self._view, table))])

        def are_there() -> bool:
            view = self._view = self._view.reloaded(self._view.tables)
            if any(unready_input(view, table) or view.is_behind(table) for table in self._asked):
                return False
            if any(is_superseded(view, table) for table in first):
                return False
            return all(at_one_moment(view, table) for table in self._asked)

        if not are_there():
            Scheduler(self._context, first, self._listener, self.failures).catch_up(until=are_there)
            are_there()

    def _is_held_back(self, view: View, table: Table) -> bool:
        return not self.failures.stops(table) and at_one_moment(view, table) is not view

    def _catch_up(self, tables: Sequence[Table], scope: History | None = None) -> None:
        Scheduler(self._context, tables, self._listener, self.failures, scope).catch_up()

    def _insist(self, table: Table, work: Callable[[View], Iterable[Commit]]) -> None:
        def attempt() -> None:
            self._view = self._view.reloaded([table, *table.upstream])
            report(self._listener, work(self._view))

        try:
            insist(self._context.store, table.name, attempt)
        except Exception as error:
            self.failures.add(table, diagnosed(self._context, table, error))

    def _is_own(self, cause: str) -> bool:
        return cause == self.cause or cause in self._resumed


def with_followers(project: Iterable[Table], tables: Sequence[Table]) -> list[Table]:
    """`tables` and all into which their rows flow, in dependency order. A lookup's readers do not follow it."""
    found, ordered = set(tables), with_upstream([*project, *tables])
    for table in ordered:
        if any(input_.table in found for input_ in table.inputs.values()):
            found.add(table)
    return [table for table in ordered if table in found]


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:8]
