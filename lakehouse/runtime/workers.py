"""Rebuilds slices on threads of their own, so that they run side by side and live data goes on meanwhile."""

import uuid
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from threading import Event, Lock, Thread
from time import sleep

from lakehouse.kinds.table import Derived
from lakehouse.logs import logged
from lakehouse.planning.alignment import Slice
from lakehouse.runtime.batch import Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.rebuild import rebuild
from lakehouse.runtime.survey import Survey
from lakehouse.storage import claims


@dataclass(frozen=True)
class Task:
    table: Derived
    slice: Slice
    claim: claims.Claim
    outcome: Future[Commit] = field(default_factory=Future)
    ended: Event = field(default_factory=Event)
    claim_lock: Lock = field(default_factory=Lock)
    """Keeps a renewal from bringing back a claim that has just been released."""


class Workers:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._tasks: list[Task] = []

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, found: Survey, slice_: Slice, exclusive: bool) -> None:
        """Does nothing if another run has just taken the slice."""
        _ = self._context.spark  # started here, since starting it may redirect the process's output
        base = found.state.recorded.snapshot_id if found.state.recorded else None
        task = Task(found.table, slice_, claims.Claim(uuid.uuid4().hex[:12], slice_.ranges, exclusive, base))
        if claims.take(self._context.store, slice_.table, task.claim):
            self._tasks.append(task)
            # Not a pool's threads, for which a process that is told to stop would wait.
            Thread(target=self._work, args=(task, found), daemon=True).start()
            Thread(target=self._keep_claim, args=(task,), daemon=True).start()

    def finished(self) -> Iterator[Task]:
        for task in [task for task in self._tasks if task.outcome.done()]:
            self._tasks.remove(task)
            self._release(task)
            yield task

    def wait(self, seconds: float) -> None:
        """Until a slice finishes, at most."""
        if self._tasks:
            wait([task.outcome for task in self._tasks], seconds, FIRST_COMPLETED)
        else:
            sleep(seconds)

    def abandon(self) -> None:
        """Cancels the slices under way. They stay pending, for the next run."""
        for task in self._tasks:
            with logged(f"Cancelling a slice of {task.table.name}"):  # Spark may be what has failed
                self._context.spark.session.interruptTag(task.claim.id)
        wait([task.outcome for task in self._tasks], timeout=3)
        while self._tasks:
            self._release(self._tasks.pop())

    def _work(self, task: Task, found: Survey) -> None:
        try:
            self._context.spark.session.addTag(task.claim.id)  # for this thread alone
            task.outcome.set_result(rebuild(self._context, found, task.slice.ranges))
        except BaseException as error:
            task.outcome.set_exception(error)

    def _keep_claim(self, task: Task) -> None:
        while not task.ended.wait(claims.LIFETIME.total_seconds() / 3):
            # If it lapses, the worst outcome is work done twice.
            with task.claim_lock, logged(f"Renewing a claim on {task.table.name}"):
                if not task.ended.is_set():
                    claims.renew(self._context.store, task.table.name, task.claim)

    def _release(self, task: Task) -> None:
        task.ended.set()
        with task.claim_lock, logged(f"Releasing a claim on {task.table.name}"):  # it lapses by itself
            claims.release(self._context.store, task.table.name, task.claim)
