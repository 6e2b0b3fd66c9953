"""The loop that assets, the advance job and `lakehouse run` share."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from lakehouse.errors import LakehouseError, LostRace, SetupError
from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Derived, Table
from lakehouse.planning.alignment import global_watermark, may_start
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.rebuild import next_slice
from lakehouse.runtime.advance import advance
from lakehouse.runtime.batch import Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.ingest import assume_complete, ingest
from lakehouse.runtime.rebuild import rebuild, request_rebuild
from lakehouse.runtime.survey import Survey, load, survey
from lakehouse.runtime.upkeep import keep_up
from lakehouse.spark.failures import explain

_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 300.0


class Listener:
    """Hears what a run does."""

    def working(self, table: Table) -> None: ...

    def committed(self, commit: Commit) -> None: ...

    def failed(self, table: Table, error: Exception) -> None: ...

    def warned(self, message: str) -> None: ...

    def recovered(self, table: Table) -> None: ...

    def between_passes(self, idle: bool) -> None: ...


@dataclass(frozen=True)
class Failure:
    error: Exception
    pause: float
    retry_at: float


class Runner:
    """Takes `tables` in dependency order. A table that fails stops only what is downstream of it."""

    def __init__(
        self, context: Context, tables: Sequence[Table], listener: Listener | None = None, within: Ranges = ALL_TIME
    ) -> None:
        """Only the pending ranges `within` are rebuilt."""
        self._within = within
        self._commits_until_upkeep: Counter[Table] = Counter()
        self.failures: dict[Table, Failure] = {}
        self._context, self._tables, self._listener = context, tables, listener or Listener()

    def catch_up(self, *, complete: bool = False) -> None:
        """Works until nothing is left to do. With `complete`, no more input is expected for now."""
        while self.one_pass(complete=complete, retry=False):
            self._keep_up()
            self._listener.between_passes(idle=False)

    def follow(self, poll: timedelta, linger: timedelta | None = None, lifetime: timedelta | None = None) -> None:
        """Keeps working as data comes, until none has for `linger`. Failed tables are tried again."""
        started = last_work = time.monotonic()
        while lifetime is None or time.monotonic() - started < lifetime.total_seconds():
            worked = self.one_pass()
            self._keep_up()
            self._listener.between_passes(idle=not worked)
            if worked:
                last_work = time.monotonic()
                continue
            # When only failures are left, end soon: the next run may bring mended code.
            patience = linger and (min(linger, timedelta(seconds=30)) if self.failures else linger)
            if patience is not None and time.monotonic() - last_work >= patience.total_seconds():
                return
            time.sleep(poll.total_seconds())

    def request(self, table: Derived, ranges: Ranges) -> None:
        """Makes `ranges` of a table pending."""
        while True:
            try:
                self._report(request_rebuild(self._context, table, ranges))
                return
            except LostRace:
                continue

    def one_pass(self, *, complete: bool = False, retry: bool = True) -> bool:
        """Gives each table one batch and one slice. True if any had work."""
        worked = False
        for table in self._tables:
            if isinstance(table, Ingested):
                worked |= self._attempt(table, partial(ingest, self._context, table), retry)
        if complete and not self.failures and not any(map(self._is_behind, self._tables)):
            try:
                worked |= self._report(assume_complete(self._context, self._tables))
            except LostRace:
                worked = True
        for table in self._tables:
            if isinstance(table, Derived):
                worked |= self._attempt(table, partial(self._derive, table), retry)
        return worked

    def raise_failures(self) -> None:
        if self.failures:
            message = "\n".join(describe_failure(table, f.error) for table, f in self.failures.items())
            raise LakehouseError(message) from next(iter(self.failures.values())).error

    def _attempt(self, table: Table, work: Callable[[], Iterable[Commit]], retry: bool) -> bool:
        failure = self.failures.get(table)
        if (failure and not (retry and time.monotonic() >= failure.retry_at)) or self._is_cut_off(table):
            return False
        self._listener.working(table)
        try:
            worked = self._report(work())
        except LostRace:
            return True
        except SetupError:
            raise
        except Exception as error:
            pause = min(2 * failure.pause, _LONGEST_PAUSE) if failure else _FIRST_PAUSE
            self.failures[table] = Failure(error, pause, time.monotonic() + pause)
            self._listener.failed(table, error)
            return False
        if self.failures.pop(table, None):
            self._listener.recovered(table)
        return worked

    def _report(self, commits: Iterable[Commit]) -> bool:
        worked = False
        for commit in commits:
            worked = True
            self._commits_until_upkeep[commit.table] -= 1
            self._listener.committed(commit)
        return worked

    def _keep_up(self) -> None:
        """After a table's first commit and then every few. Only commits call for it, so an idle lake stays still."""
        for table in self._commits_until_upkeep:
            if self._commits_until_upkeep[table] > 0:
                continue
            self._commits_until_upkeep[table] = self._context.limits.small_files // 4
            try:
                keep_up(self._context, table)
            except LostRace:
                continue
            except Exception as error:  # the table is slower for it, but right
                self._listener.warned(f"Upkeep of {table.name} failed, and will be tried again: {explain(error)}")

    def _derive(self, table: Derived) -> Iterator[Commit]:
        yield from advance(self._context, table)
        found, slice_ = self._next_slice(table)
        if found and slice_ and self._is_aligned(table, slice_):
            yield rebuild(self._context, found, slice_)

    def _next_slice(self, table: Derived) -> tuple[Survey | None, Ranges]:
        state = load(self._context.store, table)
        # A source's backlog comes in any order, so a slice rebuilt before its end may be needed again.
        if state is None or not state.progress.pending or self._is_behind(table):
            return None, NOTHING
        found = survey(self._context.store, table)
        if found is None or found.must_restart:
            return None, NOTHING
        found.require_continuity()
        return found, next_slice(found.as_recorded(), self._context.limits, self._within)

    def _is_aligned(self, table: Derived, slice_: Ranges) -> bool:
        if self._context.max_drift is None:
            return True
        starts = [slice_.start]
        for other in self._tables:
            if (
                isinstance(other, Derived)
                and other is not table
                and other not in self.failures
                and not self._is_cut_off(other)
            ):
                try:
                    starts += [range_.start for range_ in self._next_slice(other)[1]]
                except LakehouseError:
                    continue  # it fails at its own turn
        return may_start(slice_.start, global_watermark(starts) or slice_.start, self._context.max_drift)

    def _is_cut_off(self, table: Table) -> bool:
        return any(upstream in self.failures or self._is_cut_off(upstream) for upstream in table.upstream)

    def _is_behind(self, table: Table) -> bool:
        if table.upstream:
            return any(map(self._is_behind, table.upstream))
        state = load(self._context.store, table)
        return state is not None and state.progress.backlog_end is not None


def describe_failure(table: Table, error: Exception) -> str:
    message = explain(error)
    return message if message.startswith(table.name) else f"{table.name}: {message}"
