"""What has failed in a run, and when to try it again."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from lakehouse.backoff import backoff
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.runtime.listener import Listener
from lakehouse.spark.failures import explain

_FIRST_BACKOFF, _LONGEST_BACKOFF = 5.0, 300.0
# After this many more slices have failed during one backoff, the fault is likely in the code and not in the rows.
_MAX_NEW_FAILURES = 3
_FAULT = "a fault in its input"


@dataclass(frozen=True)
class Failure:
    error: Exception
    tries: int
    retry_at: float
    ranges: Ranges
    new_failures: int = 0


class Failures:
    """Tracks failures of live steps apart from those of each cause's slices, so bad history stops no new data."""

    def __init__(self, listener: Listener) -> None:
        self.retry = False
        self._listener = listener
        self._failures: dict[tuple[Table, str | None], Failure] = {}

    def __bool__(self) -> bool:
        return bool(self._failures)

    def __contains__(self, table: Table) -> bool:
        return any(failed is table for failed, _ in self._failures)

    @property
    def tables(self) -> set[Table]:
        return {table for table, _ in self._failures}

    def error_of(self, table: Table) -> Exception | None:
        return next((failure.error for (failed, _), failure in self._failures.items() if failed is table), None)

    @property
    def errors(self) -> list[Exception]:
        return [failure.error for failure in self._failures.values()]

    def add(self, table: Table, error: Exception, cause: str | None = None, ranges: Ranges = NOTHING) -> None:
        before = self._failures.get((table, cause))
        known = before.ranges if before else NOTHING
        if before and self.is_backing_off(table, cause):
            count = before.new_failures + bool(ranges - known)
            self._failures[table, cause] = replace(before, ranges=known | ranges, new_failures=count)
            return
        tries = before.tries + 1 if before else 1
        retry_at = time.monotonic() + backoff(tries, _FIRST_BACKOFF, _LONGEST_BACKOFF)
        self._failures[table, cause] = Failure(error, tries, retry_at, known | ranges)
        self._listener.failed(table, error)

    def note_fault(self, table: Table, fault: Exception | None) -> None:
        """Keeps or clears a failure that holds nothing back, and is reported again only when it changes."""
        before = self._failures.get((table, _FAULT))
        if fault is None:
            self._forget(table, [_FAULT])
        elif before is None or str(before.error) != str(fault):
            self._failures[table, _FAULT] = Failure(fault, 1, 0, NOTHING)
            self._listener.failed(table, fault)

    def failed_ranges(self, table: Table, cause: str) -> Ranges:
        failure = self._failures.get((table, cause))
        return failure.ranges if failure else NOTHING

    def ranges_backing_off(self, table: Table, cause: str) -> Ranges:
        if not self.is_backing_off(table, cause):
            return NOTHING
        failure = self._failures[table, cause]
        return failure.ranges if failure.new_failures < _MAX_NEW_FAILURES else ALL_TIME

    def stepped(self, table: Table) -> bool:
        """Clears the failure of the table's live step, and returns whether there was one."""
        if had_failed := (table, None) in self._failures:
            self._forget(table, [None])
        return had_failed

    def rebuilt(self, table: Table, pending: Ranges) -> None:
        """Clears the failures of slices whose ranges have left `pending`, whichever run rebuilt them."""
        own = {cause: failure for (failed, cause), failure in self._failures.items() if failed is table}
        slices = {cause: failure for cause, failure in own.items() if cause not in (None, _FAULT)}
        self._forget(table, [cause for cause, failure in slices.items() if not failure.ranges & pending])

    def is_backing_off(self, table: Table, cause: str | None = None) -> bool:
        failure = self._failures.get((table, cause))
        return failure is not None and not (self.retry and time.monotonic() >= failure.retry_at)

    def stops(self, table: Table) -> bool:
        """Whether the live step of this table has failed, or that of one upstream."""
        return (table, None) in self._failures or self.stops_upstream(table)

    def stops_upstream(self, table: Table) -> bool:
        return any(cause is None and failed in table.ancestors for failed, cause in self._failures)

    def due_for_retry(self) -> list[Table]:
        return [table for table, cause in self._failures if cause is None and not self.is_backing_off(table)]

    def raise_any(self, tables: Collection[Table] | None = None) -> None:
        found = {table: f.error for (table, _), f in self._failures.items() if tables is None or table in tables}
        if found:
            message = "\n".join(describe_failure(table, error) for table, error in found.items())
            raise LakehouseError(message) from next(iter(found.values()))

    def _forget(self, table: Table, causes: Collection[str | None]) -> None:
        if [cause for cause in causes if self._failures.pop((table, cause), None)] and table not in self:
            self._listener.recovered(table)


def describe_failure(table: Table, error: Exception) -> str:
    message = explain(error)
    if not isinstance(error, LakehouseError):  # such as a fault that Spark meets only in the rows
        message += f" (It is declared at {table.declared_at}.)"
    return message if message.startswith(table.name) else f"{table.name}: {message}"
