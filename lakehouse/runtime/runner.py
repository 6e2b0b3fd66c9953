"""The loop that assets, the advance job and `lakehouse run` share."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta

from lakehouse.errors import LostRace, OutdatedCode, SetupError
from lakehouse.kinds.external import External
from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Derived, Table
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.runtime.advance import advance
from lakehouse.runtime.batch import Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.failures import Failures
from lakehouse.runtime.horizon import assume_complete
from lakehouse.runtime.ingest import ingest
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.observe import Observer
from lakehouse.runtime.slices import Slices
from lakehouse.runtime.survey import is_behind
from lakehouse.runtime.upkeep import keep_up
from lakehouse.spark.failures import explain

_PATIENCE_WITH_FAILURES = timedelta(seconds=30)


class Runner:
    """Takes `tables` in dependency order. A table that fails stops only what is downstream of it."""

    def __init__(
        self,
        context: Context,
        tables: Sequence[Table],
        listener: Listener | None = None,
        failures: Failures | None = None,
    ) -> None:
        self._context, self._tables, self._listener = context, tables, listener or Listener()
        self.failures = Failures(self._listener) if failures is None else failures
        self._slices = Slices(context, self.failures)
        self._observer = Observer(context, self._listener)
        self._commits_until_upkeep: Counter[Table] = Counter()

    def catch_up(self, *, complete: bool = False, until: Callable[[], bool] = lambda: False) -> None:
        """Works until nothing is left to do. With `complete`, no more input is expected for now."""
        with self._working(following=False):
            while True:
                # A slice that another run ends during a pass may leave work that only the next pass sees.
                was_under_way = self._slices.under_way
                worked = self._one_pass(complete)
                if until() or not (worked or was_under_way or self._slices.under_way):
                    break
                self._rest(worked or not self._slices.under_way, seconds=1)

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
                # When only failures are left, end soon: the next run may bring mended code.
                elif linger is not None and not self._slices.has_gathered:
                    patience = min(linger, _PATIENCE_WITH_FAILURES) if self.failures else linger
                    if time.monotonic() - last_work >= patience.total_seconds():
                        break
                self._rest(worked, poll.total_seconds())

    def report(self, commits: Iterable[Commit]) -> bool:
        """True if there were any."""
        worked = False
        for commit in commits:
            worked = True
            self._commits_until_upkeep[commit.table] -= 1
            self._listener.committed(commit)
            for warning in commit.warnings:
                self._listener.warned(warning)
        return worked

    def _is_due(self, table: Table) -> bool:
        """Whether to take in what is new for this table."""
        return True

    def _to_rebuild(self) -> Mapping[Derived, Ranges]:
        return {table: ALL_TIME for table in self._tables if isinstance(table, Derived)}

    @property
    def _is_outdated(self) -> bool:
        return bool(self._slices.for_newer_code) or any(isinstance(e, OutdatedCode) for e in self.failures.errors)

    @contextmanager
    def _working(self, following: bool) -> Iterator[None]:
        self.failures.retry = self._slices.gathers_repairs = following
        try:
            yield
            while self._slices.workers:
                self._slices.workers.wait(seconds=1)
                self._one_pass(starting=False)
        finally:
            self._slices.workers.abandon()

    def _one_pass(self, complete: bool = False, *, starting: bool = True) -> bool:
        """Gives each table one batch, and starts what slices it can. True if there was work."""
        running = len(self._slices.workers)
        self.report(self._slices.finished())
        worked = len(self._slices.workers) < running
        worked |= any([self._step(table) for table in self._tables if not table.upstream])  # noqa: C419
        if complete and not self.failures and not any(is_behind(self._context, table) for table in self._tables):
            try:
                worked |= self.report(assume_complete(self._context, self._tables))
            except LostRace:
                worked = True
        worked |= any([self._step(table) for table in self._tables if table.upstream])  # noqa: C419
        if starting:
            was_outdated = bool(self._slices.for_newer_code)
            worked |= self._slices.start(self._to_rebuild())
            if self._slices.for_newer_code and not was_outdated:
                self._listener.warned(
                    f"{self._slices.for_newer_code[0].name} is being backfilled by code that has changed since this "
                    "run began. This run leaves those ranges alone, and has the old code until it is started again."
                )
        return worked

    def _step(self, table: Table) -> bool:
        if self.failures.is_paused(table) or any(map(self.failures.stops, table.upstream)):
            return False
        try:
            if not self._is_due(table):
                return False
            self._listener.working(table)
            worked = self.report(self._move(table))
        except LostRace:
            return True
        except SetupError:
            raise
        except Exception as error:
            self.failures.add(table, error)
            return False
        self.failures.stepped(table)
        return worked

    def _move(self, table: Table) -> Iterable[Commit]:
        if isinstance(table, Ingested):
            return ingest(self._context, table)
        if isinstance(table, Derived):
            return advance(self._context, table)
        assert isinstance(table, External)
        self._observer.observe(table)
        return ()

    def _rest(self, worked: bool, seconds: float) -> None:
        self._keep_up()
        self._listener.between_passes(idle=not worked and not self._slices.workers)
        if not worked:
            self._slices.workers.wait(seconds)

    def _keep_up(self) -> None:
        """After a table's first commit and then every few. Only commits call for it, so an idle lake stays still."""
        for table in self._commits_until_upkeep:
            if self._commits_until_upkeep[table] > 0:
                continue
            self._commits_until_upkeep[table] = max(1, self._context.limits.small_files // 4)
            try:
                keep_up(self._context, table)
            except LostRace:
                continue
            except Exception as error:  # the table is slower for it, but right
                self._listener.warned(f"Upkeep of {table.name} failed, and will be tried again: {explain(error)}")
