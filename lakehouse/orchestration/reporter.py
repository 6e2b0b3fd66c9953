"""Takes a run's events from the scheduler, and has them reported to Dagster on another thread."""

import logging
from collections import defaultdict, deque
from threading import Event, Lock, Thread
from typing import Self

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.logs import logged
from lakehouse.operations.pace import Pace, rebuilt
from lakehouse.orchestration import unlisted
from lakehouse.orchestration.changes import Changes
from lakehouse.orchestration.publisher import Publisher
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.scheduling.failures import describe_failure
from lakehouse.writing.batch import Commit

_SECONDS_BETWEEN_ROUNDS = 0.25
_SECONDS_TO_STOP = 5
_MAX_WAITING_LINES = 1000


class Reporter(Listener):
    """A listener that reports to Dagster. Use it in a `with` block, which ends once all is reported.

    The callbacks only add to one value for each table, so a slow Dagster neither delays a step nor fills memory.
    """

    def __init__(self, context: dg.OpExecutionContext, publisher: Publisher) -> None:
        self._log, self._publisher, self._pace = context.log, publisher, Pace()
        self._changes: defaultdict[Table, Changes] = defaultdict(Changes)
        self._lines: deque[tuple[int, str, Exception | None]] = deque(maxlen=_MAX_WAITING_LINES)
        self._has_tried_all = False
        self._lock, self._closed = Lock(), Event()
        # An ephemeral instance's storage belongs to one thread, so there the rounds come between steps.
        is_ephemeral = unlisted.is_ephemeral(context.instance)
        self._thread = None if is_ephemeral else Thread(target=self._keep_reporting, daemon=True)

    def committed(self, commit: Commit) -> None:
        table, record = commit.table, commit.state.progress
        self._pace.note(table, record, commit.seconds)
        is_slice = record.operation == "rebuild"
        outlook = str(self._pace) if is_slice and table.grain and self._pace.left else ""
        with self._lock:
            self._changes[table].add(commit)
            if is_slice:
                self._changes[table].progress = outlook
        if is_slice:
            self.noted(f"{table.name}: {rebuilt(table, record)}{f'; {outlook}' * bool(outlook)}.")
        if rows := commit.quarantined:
            self.warned(f"{table.name}: {rows:,} row{'s' * (rows > 1)} quarantined, such as {commit.fault}")

    def failed(self, table: Table, error: Exception) -> None:
        message = describe_failure(table, error)
        with self._lock:
            self._changes[table].failure, self._changes[table].has_recovered = message, False
        self._lines.append((logging.ERROR, message, error))

    def recovered(self, table: Table) -> None:
        with self._lock:
            self._changes[table].failure, self._changes[table].has_recovered = None, True

    def noted(self, message: str) -> None:
        self._lines.append((logging.INFO, message, None))

    def warned(self, message: str) -> None:
        self._lines.append((logging.WARNING, message, None))

    def between_steps(self, idle: bool) -> None:
        if idle:
            self.note_all_tried()
        if self._thread is None:
            self._report()

    def note_all_tried(self) -> None:
        """Records that every table has had its turn, so any that has not failed in this run counts as working."""
        with self._lock:
            self._has_tried_all = True

    def __enter__(self) -> Self:
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        is_interrupted = kind is not None and not issubclass(kind, Exception)
        self._closed.set()
        if self._thread:
            self._thread.join(_SECONDS_TO_STOP if is_interrupted else None)
        if is_interrupted:
            self._publisher.cancel_backfills()
        if not (self._thread and self._thread.is_alive()):
            while self._report(is_last=True) and not is_interrupted:
                pass

    def _keep_reporting(self) -> None:
        has_more = True
        while not self._closed.wait(0 if has_more else _SECONDS_BETWEEN_ROUNDS):
            has_more = self._report()

    def _report(self, *, is_last: bool = False) -> bool:
        """Reports what has gathered since the last call. Returns whether another call should follow at once."""
        with self._lock:
            changes, self._changes, has_tried_all = self._changes, defaultdict(Changes), self._has_tried_all
        with logged("Writing to the run's log"):
            for _ in range(len(self._lines)):
                level, message, error = self._lines.popleft()
                self._log.log(level, message, exc_info=error)
        return self._publisher.publish(changes, has_tried_all=has_tried_all, is_last=is_last)
