"""The loop that assets, the advance job and `lakehouse run` share."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta

from lakehouse.errors import Claimed, LostRace, OutdatedCode, SetupError
from lakehouse.kinds.external import External
from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Derived, Keyed, Table
from lakehouse.runtime.advance import advance
from lakehouse.runtime.batch import Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.damage import with_missing_file_explained
from lakehouse.runtime.failures import Failures
from lakehouse.runtime.horizon import assume_complete
from lakehouse.runtime.ingest import ingest
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.observe import Observer
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.races import Races, last_batch
from lakehouse.runtime.refresh import refresh
from lakehouse.runtime.slices import Slices, Wanted
from lakehouse.runtime.survey import is_behind, load, survey
from lakehouse.runtime.upkeep import Upkeep
from lakehouse.storage.claims import claims_on

_PATIENCE_WITH_FAILURES = timedelta(seconds=30)


class Runner:
    """Takes `tables` in dependency order. A table that fails stops only what is downstream of it.

    If it `leaves_history`, it rebuilds only what needs repair, and other runs do the rest.
    """

    def __init__(
        self,
        context: Context,
        tables: Sequence[Table],
        listener: Listener | None = None,
        failures: Failures | None = None,
        *,
        leaves_history: bool = False,
    ) -> None:
        self._context, self._tables, self._listener = context, tables, listener or Listener()
        self.failures = Failures(self._listener) if failures is None else failures
        self._slices = Slices(context, self.failures, self._listener, leaves_history)
        self._observer = Observer(context, self._listener)
        self._upkeep = Upkeep(context, self._listener)
        self._races = Races()
        self._is_following = self._is_to_complete = False
        self._caught_up: set[Table] = set()
        self._resting_until: dict[Table, float] = {}

    def catch_up(self, *, complete: bool = False, until: Callable[[], bool] = lambda: False) -> None:
        """Works through what has arrived so far, and ends even if more keeps coming.

        With `complete`, no more input is expected for now.
        """
        self._is_to_complete = complete
        with self._working(following=False):
            while True:
                # A slice that another run ends during a pass may leave work that only the next pass sees.
                was_under_way = self._slices.under_way
                worked = self._one_pass()
                if until() or not (worked or was_under_way or self._slices.under_way):
                    break
                self._rest(0 if worked or not self._slices.under_way else 1)

    def follow(self, poll: timedelta, linger: timedelta | None = None, lifetime: timedelta | None = None) -> None:
        """Keeps working as data comes, until none has for `linger`. Failed tables are tried again.

        A run with a `lifetime` has a successor, and makes way for it early if there is newer code to load.
        """
        started = last_work = time.monotonic()
        with self._working(following=True):
            while not (lifetime and (time.monotonic() - started > lifetime.total_seconds() or self._is_outdated)):
                worked = self._one_pass()
                if worked or self._slices.under_way:
                    last_work = time.monotonic()
                elif linger is not None and not self._slices.has_gathered:
                    # When only failures are left, end soon: the next run may bring mended code.
                    patience = min(linger, _PATIENCE_WITH_FAILURES) if self.failures else linger
                    if time.monotonic() - last_work >= patience.total_seconds():
                        break
                self._rest(0 if worked else poll.total_seconds())

    def _is_due(self, table: Table) -> bool:
        """Whether to take in what is new for this table."""
        if self._is_following and table.every and time.monotonic() < self._resting_until.get(table, 0):
            state = load(self._context, table)
            return state is None or bool(state.progress.pending) or state.progress.backlog_end is not None
        if table not in self._caught_up:
            return True
        found = survey(self._context, table) if isinstance(table, Derived) else None
        return found is not None and bool(found.state.progress.pending) and not found.is_intact

    def _to_rebuild(self) -> Mapping[Derived, Wanted | None]:
        """For each table, what this run is to rebuild by cause, or None for all that is pending."""
        return {table: None for table in self._tables if isinstance(table, Derived)}

    @property
    def _is_outdated(self) -> bool:
        has_met_newer = any(isinstance(error, OutdatedCode) for error in self.failures.errors)
        return has_met_newer or self._slices.needs_newer_code or self._context.should_end.is_set()

    @contextmanager
    def _working(self, following: bool) -> Iterator[None]:
        self._is_following = self.failures.retry = self._slices.gathers_repairs = following
        self._caught_up.clear()
        try:
            yield
            while self._slices.workers:
                self._slices.workers.wait(seconds=1)
                self._one_pass(starting=False)
        finally:
            self._slices.workers.abandon()

    def _one_pass(self, *, starting: bool = True) -> bool:
        """Gives each table one batch, and starts what slices it can. True if there was work."""
        running = len(self._slices.workers)
        self._report(self._slices.finished())
        worked = [len(self._slices.workers) < running]
        worked += [self._step(table) for table in self._tables if not table.upstream]
        worked += [self._complete()]
        worked += [self._step(table) for table in self._tables if table.upstream]
        worked += [starting and self._slices.start(self._to_rebuild())]
        return any(worked)

    def _step(self, table: Table) -> bool:
        if self.failures.is_paused(table) or any(map(self.failures.stops, table.upstream)):
            return False
        try:
            if not self._is_due(table):
                return False
            self._listener.working(table)
            is_last = not self._is_following and self._is_last_step(table)
            began = time.monotonic()
            worked = self._report(self._move(table))
            self._races.won(table.name)
            worked |= self._report(self._upkeep.keep_up(table))
            if worked and table.every:
                self._resting_until[table] = began + table.every.total_seconds()
            if is_last and not is_behind(self._context, table):
                self._caught_up.add(table)
        except Claimed:
            return True
        except LostRace as error:
            return self._lost(table, error)
        except SetupError:
            raise
        except Exception as error:
            self._fail(table, error)
            return False
        self.failures.stepped(table)
        return worked

    def _lost(self, table: Table, error: LostRace) -> bool:
        """True if the table is to plan again, and False if it has failed."""
        try:
            self._races.lost(table.name, error, last_batch(self._context.store, table.name))
        except Exception as failure:
            self._fail(table, failure)
            return False
        return True

    def _fail(self, table: Table, error: Exception) -> None:
        self._context.require_spark_alive(error)
        self.failures.add(table, with_missing_file_explained(self._context, table, error))

    def _move(self, table: Table) -> Iterable[Commit]:
        if isinstance(table, Ingested):
            return ingest(self._context, table, is_final=self._is_to_complete)
        if isinstance(table, Derived):
            return advance(self._context, table)
        if isinstance(table, Keyed):
            return refresh(self._context, table)
        assert isinstance(table, External)
        self._observer.observe(table)
        return ()

    def _is_last_step(self, table: Table) -> bool:
        """Whether nothing more will come from upstream in this catch-up. Then only its slices are left to do."""
        if not table.upstream:
            return True
        if self._is_to_complete or any(read in self._tables and read not in self._caught_up for read in table.upstream):
            return False
        if (state := load(self._context, table)) and any(claim.exclusive for claim in claims_on(state)):
            return False  # the step may have to wait
        is_stuck = not self._slices.under_way and any(other in self.failures for other in with_upstream(table.upstream))
        states = (load(self._context, read) for read in table.upstream if read.upstream)
        return is_stuck or not any(read is None or read.progress.pending for read in states)

    def _complete(self) -> bool:
        sources = {table for table in self._tables if not table.upstream}
        if not (self._is_to_complete and sources <= self._caught_up):
            # After a source has failed, nothing may be assumed.
            self._is_to_complete &= not any(source in self.failures for source in sources)
            return False
        worked = self._report(assume_complete(self._context, self._tables))
        self._is_to_complete = False
        return worked

    def _report(self, commits: Iterable[Commit]) -> bool:
        """True if there were any."""
        worked = False
        for commit in commits:
            worked = True
            self._upkeep.count(commit.table)
            self._listener.committed(commit)
            for warning in commit.warnings:
                self._listener.warned(warning)
        return worked

    def _rest(self, seconds: float) -> None:
        self._listener.between_passes(idle=bool(seconds) and not self._slices.workers)
        self._slices.workers.wait(seconds)
