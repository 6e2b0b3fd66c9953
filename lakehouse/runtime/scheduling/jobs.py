"""The work that a run has under way, and the limit on how long each piece may take."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum, auto

from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError, LostRace, Stopped
from lakehouse.execution.context import Context
from lakehouse.execution.workers import Task, Workers, require_not_stopped
from lakehouse.planning.steps import Due, Step
from lakehouse.planning.times import show_duration
from lakehouse.runtime.races import Races, last_batch
from lakehouse.runtime.scheduling.damage import diagnosed
from lakehouse.runtime.view import View
from lakehouse.storage.commits.claims import Keeper
from lakehouse.writing.batch import Commit

_SECONDS_TO_STOP = 3


class Purpose(Enum):
    PLAN = auto()
    LIVE = auto()
    SLICE = auto()
    UPKEEP = auto()


class Hung(LakehouseError):
    """A step has passed its time limit."""


@dataclass(eq=False)
class Job:
    table: Table
    purpose: Purpose
    view: View
    step: Step | None = None
    claim: Keeper | None = None
    counts_losses: bool = True
    is_resting: bool = False
    """Whether the table's `every` had yet to pass when its planning began."""

    task: Task = field(init=False)
    due: Due = field(default_factory=Due)
    commits: list[Commit] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    error: BaseException | None = None


class Jobs:
    def __init__(self, context: Context) -> None:
        self._context, self._workers, self._races = context, Workers(), Races()
        self._jobs: dict[Task, Job] = {}
        self.hangs: Counter[Table] = Counter()
        """Each timeout doubles the table's time limit, so that a step which is only slow does finish."""

    def __iter__(self) -> Iterator[Job]:
        return iter(list(self._jobs.values()))

    def __len__(self) -> int:
        return len(self._jobs)

    def count(self, purpose: Purpose) -> int:
        return sum(job.purpose is purpose for job in self._jobs.values())

    def start(self, job: Job, work: Callable[[], Iterable[Commit]]) -> None:
        job.task = Task(lambda: self._work(job, work), job.step.size if job.step else None)
        self._jobs[job.task] = job
        self._workers.start(job.task)

    def wait(self, seconds: float) -> list[Job]:
        """Waits up to `seconds`, and returns the jobs that have ended, passed their limit or ignored a stop."""
        ended = [self._jobs[task] for task in self._workers.wait(seconds) if task in self._jobs]
        for job in ended:
            job.error = job.task.error
            if job.step and not job.error and job.task.age < self._context.limits.step_timeout.total_seconds():
                self.hangs.pop(job.table, None)
        for job in self:
            limit = self._context.limits.step_timeout * 2 ** self.hangs[job.table]
            if job not in ended and job.task.ignores_stop:
                job.error = Stopped()
                ended.append(job)
            elif job not in ended and job.task.age > limit.total_seconds():
                self._give_up(job, limit)
                ended.append(job)
        for job in ended:
            self._forget(job)
        return ended

    def close(self) -> None:
        """Stops what is under way. Its work stays due, for the next run."""
        for job in (jobs := list(self)):
            self._context.stop(job.task)
        for job in jobs:
            job.task.ended.wait(_SECONDS_TO_STOP / len(jobs))
            self._forget(job)
        self._workers.close()

    def _work(self, job: Job, work: Callable[[], Iterable[Commit]]) -> None:
        """Runs the job on its own thread, so that neither a backoff nor a diagnosis holds up the scheduler."""
        context, name = self._context, job.table.name
        try:
            for commit in work():
                job.commits.append(commit)
        except LostRace as error:
            if job.counts_losses:
                self._races.lost(name, error, last_batch(context.store, name) if job.purpose is Purpose.LIVE else None)
            raise
        except Exception as error:
            require_not_stopped()
            raise diagnosed(context, job.table, error)  # noqa: B904  # it has its own cause
        if job.commits:
            self._races.won(name)

    def _give_up(self, job: Job, limit: timedelta) -> None:
        self._context.stop(job.task)
        self.hangs[job.table] += 1
        what = f"its step for {job.step.cause}" if job.step else "looking for work"
        job.error = Hung(
            f"{job.table.name} was stopped after {show_duration(limit)} in {what}. The next try has twice as long. "
            "If it is only slow, raise step_timeout= of the pipeline."
        )

    def _forget(self, job: Job) -> None:
        del self._jobs[job.task]
        self._context.release(job.task)
        if job.claim:
            job.claim.release()
