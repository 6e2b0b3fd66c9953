"""The scheduler: runs the due steps of independent tables at once. Assets, jobs and commands all use it."""

import time
from collections.abc import Callable, Sequence
from datetime import timedelta

from lakehouse.declaring.edits import is_edited
from lakehouse.declaring.table import Table
from lakehouse.errors import OutdatedCode
from lakehouse.execution.context import Context
from lakehouse.runtime.descriptions import note_descriptions
from lakehouse.runtime.listener import Listener, report
from lakehouse.runtime.ownership import note_owner
from lakehouse.runtime.scheduling.complete import assume_complete
from lakehouse.runtime.scheduling.failures import Failures
from lakehouse.runtime.scheduling.loop import Loop
from lakehouse.runtime.scheduling.scope import Scope
from lakehouse.runtime.view import View

_PATIENCE_WITH_FAILURES = timedelta(seconds=30)


class Scheduler:
    """Keeps `tables` up to date. A table that is slow or fails delays only the tables downstream of it."""

    def __init__(
        self,
        context: Context,
        tables: Sequence[Table],
        listener: Listener | None = None,
        failures: Failures | None = None,
        scope: Scope | None = None,
    ) -> None:
        self._context, self._tables, self._listener = context, tables, listener or Listener()
        self.failures = Failures(self._listener) if failures is None else failures
        self._scope = scope or Scope()
        self._warned: set[tuple[Table, str]] = set()

    def catch_up(self, *, complete: bool = False, until: Callable[[], bool] = lambda: False) -> None:
        """Works through what has arrived so far, and ends even if more keeps coming.

        With `complete`, no more input is expected for now. It ends early if `until`, checked between turns, is true.
        """
        if complete:
            sources = [table for table in self._tables if not table.is_computed]
            (run := self._loop(sources, is_final=True)).work(lambda: run.is_idle)
            if not any(source in self.failures or source.name in run.view.paused for source in sources):
                report(self._listener, assume_complete(self._context, self._tables))
        run = self._loop(self._tables, is_final=complete)
        run.work(lambda: run.is_idle or (not run.agenda and until()))

    def follow(self, poll: timedelta, linger: timedelta | None = None, lifetime: timedelta | None = None) -> None:
        """Keeps working as data comes, until none has for `linger`. Failed tables are tried again.

        A run with a `lifetime` has a successor, and makes way for it early if there is newer code to load.
        """
        run, started = self._loop(self._tables, poll=poll), time.monotonic()

        def is_over() -> bool:
            is_outdated = run.slices.needs_newer_code or self._fails_for_its_age(run)
            if lifetime and (is_outdated or time.monotonic() - started > lifetime.total_seconds()):
                return True
            if linger is None or not run.is_idle or run.slices.has_gathered:
                return False
            # When only failures are left, end soon: the next run may load fixed code.
            patience = min(linger, _PATIENCE_WITH_FAILURES) if self.failures else linger
            return time.monotonic() - run.last_work >= patience.total_seconds()

        run.work(is_over)

    def _fails_for_its_age(self, run: Loop) -> bool:
        """Whether a table fails that newer code has taken over, for instance by giving it another column."""
        if any(isinstance(error, OutdatedCode) for error in self.failures.errors):
            return True
        taken = [table for table in self.failures.tables if table in self._tables and _is_taken_over(run.view, table)]
        for table in taken:
            warning = (
                f"{table.name} was written by code that has changed since this run began, which may be why it fails. "
                "This run has the old code until it is started again."
            )
            run.warn_once(table, "taken over", warning)
        return bool(taken)

    def _loop(self, tables: Sequence[Table], *, poll: timedelta | None = None, is_final: bool = False) -> Loop:
        view = note_descriptions(note_owner(View.of(self._context, tables, is_final=is_final)))
        return Loop(view, tables, self._scope, self.failures, self._listener, self._warned, poll)


def _is_taken_over(view: View, table: Table) -> bool:
    """Whether other code has asked for a backfill of the table, or has moved it, since this run loaded its own."""
    if not table.is_ours or (record := view.progress(table)) is None:
        return False
    code, newest = view.context.code, view.built(table).recorded
    if record.supersedes(code.digest, code.loaded_at):
        return True
    return newest is not None and newest.timestamp_ms > code.loaded_at.timestamp() * 1000 and is_edited(table, record)
