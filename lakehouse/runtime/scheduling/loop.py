"""The scheduler's loop: wakes tables when the view changes, starts their steps, and handles the results."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial

from lakehouse.declaring.table import Table
from lakehouse.errors import LostRace, SetupError, Stopped
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.steps import Step
from lakehouse.runtime.descriptions import description_warning
from lakehouse.runtime.failing import note_failure
from lakehouse.runtime.family import family_of
from lakehouse.runtime.listener import Listener, report
from lakehouse.runtime.scheduling.agenda import Agenda, Turn
from lakehouse.runtime.scheduling.barriers import Barriers, Stops
from lakehouse.runtime.scheduling.failures import Failures
from lakehouse.runtime.scheduling.jobs import Hung, Job, Jobs, Purpose
from lakehouse.runtime.scheduling.polling import Polling
from lakehouse.runtime.scheduling.scope import Scope
from lakehouse.runtime.scheduling.slices import Slices
from lakehouse.runtime.temporary_views import must_take_turns
from lakehouse.runtime.upkeep.maintain import UpkeepQueue, keep_up
from lakehouse.runtime.view import View
from lakehouse.runtime.work import BESIDE, due, execute
from lakehouse.spark.failures import explain
from lakehouse.storage.commits import claims
from lakehouse.writing.batch import Commit

_SECONDS_BETWEEN_LOOKS = 0.5
# Planning that takes longer, such as a poll of a broker that is down, stops counting against `parallel_steps`.
_SECONDS_TO_PLAN = 1
# How long slices wait for tables that may yet turn out to have older ranges pending.
_SECONDS_TO_ALIGN = 10
_SECONDS_BETWEEN_CLOCKS = 10
_SECONDS_FOR_CHECKS_TO_YIELD = 10


class Loop:
    """One run's event loop. Only the calling thread touches its state; planning and steps use immutable views.

    With a `poll` it follows new data. Without one, only its own commits and the end of rebuilds bring new data.
    """

    def __init__(
        self,
        view: View,
        tables: Sequence[Table],
        scope: Scope,
        failures: Failures,
        listener: Listener,
        warned: set[tuple[Table, str]],
        poll: timedelta | None,
    ) -> None:
        self.view, self._context, self._is_following = view, view.context, poll is not None
        self._scope, self._failures, self._listener, self._warned = scope, failures, listener, warned
        self._tables = list(filter(set(tables).__contains__, view.tables))
        self.agenda, self._jobs = Agenda(self._tables), Jobs(self._context)
        self.slices, self._upkeep = Slices(tables, scope, failures, listener), UpkeepQueue(self._context.limits)
        failures.retry = self.slices.gathers_repairs = self._is_following
        self._polling = Polling(_SECONDS_BETWEEN_LOOKS if poll is None else poll.total_seconds())
        self._round, self.last_work, self._has_news = 0, time.monotonic(), False
        self._wake_at: dict[Table, float] = {}
        """The tables to plan again at the first poll after this time."""

        self._resting_until: dict[Table, float] = {}
        self._yielding_since: dict[Table, float] = {}
        self._claimed_by_others: set[Table] = set()
        self._sliced_view: View | None = None
        self._aligning_since: float | None = None
        self._barriers = Barriers(view, self._tables)

    @property
    def is_idle(self) -> bool:
        return not (self.agenda or self._jobs or self._upkeep or self._claimed_by_others or self.slices.awaits_claim)

    def work(self, is_over: Callable[[], bool]) -> None:
        """Runs until `is_over`, then lets running steps finish. An interrupt, or the loss of Spark, stops them."""
        self.agenda.wake(self._tables, Turn(0, affects_slices=True))
        try:
            while not (self._is_following and self._context.should_end.is_set()):
                self._start_slices()
                self._start_turns()
                self._start_upkeep()
                if self._has_news and not self._jobs.count(Purpose.PLAN):
                    self._has_news = False
                    self._listener.between_steps(idle=self.is_idle)
                if self._sliced_view is not self.view and not (self.agenda or self._jobs):
                    continue  # slices must have their chance before it counts as idle
                if is_over():
                    break
                self._wait(min(1, self._polling.seconds_left))
                if self._polling.seconds_left <= 0:
                    self._poll()
            while self._jobs:
                self._wait(1, starts_steps=False)
        finally:
            self._jobs.close()
        self._context.restore_tuning()

    def warn_once(self, table: Table, topic: str, warning: str) -> None:
        if (table, topic) not in self._warned:
            self._warned.add((table, topic))
            self._listener.warned(warning)

    # Waking

    def _poll(self) -> None:
        self._polling.begin()
        now, turn, self._has_news = time.monotonic(), self._new_turn(), True
        if self.slices.awaits_claim or self._claimed_by_others:
            self.last_work = now
        self._adopt(self.view.refreshed(), turn)
        for table in (waking := [table for table, at in self._wake_at.items() if at <= now]):
            del self._wake_at[table]
        if self._wake_at:
            self._polling.come_at(min(self._wake_at.values()))
        waking += [*self._failures.due_for_retry(), *self._barriers.awaited]
        self.agenda.wake(waking, replace(turn, is_live=True))

    def _new_turn(self) -> Turn:
        self._round += 1
        return Turn(self._round, is_live=self._is_following)

    def _adopt(self, view: View, turn: Turn) -> None:
        """Switches to `view`, and wakes the tables that changed in it and their readers. Readers take `turn`."""
        before, self.view = self.view, view
        if moved := view.moved_since(before):
            self._barriers.follow(view)
        for table in moved:
            self.agenda.wake([table], Turn(self._round + 1, is_live=self._is_following))
            if (view.pending(table), view.is_behind(table)) != (before.pending(table), before.is_behind(table)):
                self._failures.rebuilt(table, view.pending(table))
                self._stop_needless_slices(table)
                self.agenda.wake(self.agenda.readers(table), Turn(turn.round, affects_slices=True))
            elif view.head(table) != before.head(table):
                self.agenda.wake(self.agenda.readers(table), turn)

    def _stop_needless_slices(self, table: Table) -> None:
        """Stops the running slices of a cancelled backfill. One that has committed is about to end by itself."""
        record = self.view.progress(table)
        cancelled = [cause for cause, request in record.requests.items() if request.is_cancelled] if record else []
        for job in self._jobs:
            step = job.step if job.table is table and job.purpose is Purpose.SLICE else None
            if step and step.cause in cancelled and not step.ranges & self.view.pending(table):
                self._context.stop(job.task)

    # Starting

    def _start_turns(self) -> None:
        is_stale = True
        while is_stale:  # skipping one table's turn may let others begin
            is_stale = False
            for table in self.agenda.ready() if self._has_room() else ():
                if not self._has_room():
                    return
                if self._must_wait(table):
                    continue
                self.agenda.begin(table)
                is_stopped = self._failures.is_backing_off(table) or self._failures.stops_upstream(table)
                if is_stopped or not self._scope.looks_at(self.view, table):
                    self._claimed_by_others.discard(table)
                    self._end_turn(table)
                    is_stale = True
                    break
                self._start_plan(table)

    def _start_plan(self, table: Table) -> None:
        job = Job(table, Purpose.PLAN, self.view, is_resting=self._is_resting(table))
        stops: Stops = {}
        if not (job.is_resting or table.name in self.view.paused):
            stops = self._barriers.stops(self.view, table, is_following=self._is_following)
        self._jobs.start(job, partial(self._plan, job, stops))

    def _is_resting(self, table: Table) -> bool:
        if time.monotonic() >= self._resting_until.get(table, 0):
            return False
        return not self.view.pending(table) and table not in self._barriers.awaited

    def _has_room(self) -> bool:
        planning = sum(job.purpose is Purpose.PLAN and job.task.age < _SECONDS_TO_PLAN for job in self._jobs)
        return planning + self._jobs.count(Purpose.LIVE) < self._context.limits.parallel_steps

    def _must_wait(self, table: Table) -> bool:
        # A table without partitions replaces files at each batch, so its compaction would never get through.
        is_compacted = not table.grain and any(j.table is table and j.purpose is Purpose.UPKEEP for j in self._jobs)
        return is_compacted or self._awaits_views(table) or (bool(table.checked) and self._yields(table))

    def _yields(self, check: Table) -> bool:
        """Nothing reads a check, so for a while it leaves Spark to the tables that are moving."""
        since = self._yielding_since.setdefault(check, time.monotonic())
        moving = (job for job in self._jobs if job.purpose in (Purpose.PLAN, Purpose.LIVE) and not job.table.checked)
        if any(moving) and time.monotonic() - since < _SECONDS_FOR_CHECKS_TO_YIELD:
            return True
        del self._yielding_since[check]
        return False

    def _awaits_views(self, table: Table) -> bool:
        return any(must_take_turns(table, j.table) and j.purpose is not Purpose.UPKEEP for j in self._jobs)

    @staticmethod
    def _plan(job: Job, stops: Stops) -> Sequence[Commit]:
        """A stop may shorten the table's step, but never keeps it from taking one."""
        heads, shortened = job.view, job.view.at(stops)
        job.view, job.due = shortened, due(shortened, job.table)
        if job.due.step is None and shortened is not heads:
            job.view, job.due = heads, due(heads, job.table)
        job.warnings = dict(family_of(job.table).warnings(heads, job.table))
        if warning := description_warning(heads, job.table):
            job.warnings["columns"] = warning
        return ()

    def _start_step(self, job: Job) -> None:
        assert job.step is not None
        self._polling.found_work()
        self._listener.working(job.table)
        self._jobs.start(job, partial(execute, job.view, job.table, job.step))

    def _start_slices(self) -> None:
        room = self._context.limits.parallel_slices - self._jobs.count(Purpose.SLICE)
        if self._sliced_view is self.view or room <= 0 or self._is_aligning():
            return
        view = self._sliced_view = self.view
        for table, step in self.slices.choose(view, room, self._barriers.repairing):
            if self._awaits_views(table):
                self._sliced_view = None
            else:
                self._start_slice(view, table, step)

    def _is_aligning(self) -> bool:
        if self.agenda.affects_slices:
            if not self._scope.wanted(self.view):
                return True
            self._aligning_since = self._aligning_since or time.monotonic()
            if time.monotonic() - self._aligning_since < _SECONDS_TO_ALIGN:
                return True
            self.agenda.stop_affecting_slices()
        self._aligning_since = None
        return False

    def _start_slice(self, view: View, table: Table, step: Step) -> None:
        recorded, store = view.built(table).recorded, self._context.store
        claim = claims.new_claim(
            step.ranges, self.slices.is_second_try(step), recorded.snapshot_id if recorded else None
        )
        try:
            is_taken = claims.take(store, table.name, claim)
        except Exception as error:
            self._fail(table, error, step.cause, step.ranges)
            return
        if is_taken:
            # Slices that began together may all lose to one commit, so only a second try counts as a loss.
            keeper = claims.Keeper(store, table.name, claim)
            self._start_step(Job(table, Purpose.SLICE, view, step, keeper, counts_losses=claim.exclusive))
        self._adopt(self.view.reloaded([table]), self._new_turn())

    def _start_upkeep(self) -> None:
        """Starts one table's upkeep, if there is room. Live steps and slices go first, for a limited time."""
        if not self._upkeep or self._jobs.count(Purpose.UPKEEP) > self._context.limits.parallel_steps // 8:
            return
        busy = {job.table for job in self._jobs if job.purpose is Purpose.UPKEEP or not job.table.grain}
        if found := self._upkeep.take(busy, is_quiet=not (self.agenda or self._jobs.count(Purpose.SLICE))):
            table, step = found
            if table.name in self.view.paused:
                self._start_upkeep()
            else:
                job = Job(table, Purpose.UPKEEP, self.view, step, counts_losses=False)
                self._jobs.start(job, partial(keep_up, self._context, table))

    # Ending

    def _wait(self, seconds: float, starts_steps: bool = True) -> None:
        for job in self._jobs.wait(seconds):
            if isinstance(job.error, SetupError) or not isinstance(job.error, Exception | Stopped | None):
                raise job.error
            if job.purpose is Purpose.PLAN and not job.error:
                self._planned(job, starts_steps)
            else:
                self._ended(job)

    def _planned(self, job: Job, starts_steps: bool) -> None:
        table, found, step = job.table, job.due, job.due.step
        for topic, warning in job.warnings.items():
            self.warn_once(table, topic, warning)
        self._failures.note_fault(table, found.fault)
        self._claimed_by_others.discard(table)
        if found.is_polled and self._is_following:
            self._wake_at[table] = 0
        elif found.wakes_at and self._is_following:
            # The two clocks may drift apart, as while the machine sleeps.
            seconds = min((found.wakes_at - self._context.clock()).total_seconds(), _SECONDS_BETWEEN_CLOCKS)
            self._wake_at[table] = time.monotonic() + max(seconds, _SECONDS_BETWEEN_LOOKS)
        if step is None:
            self._polling.found_nothing(job.task.cpu_seconds * found.is_polled)
            self._recovered(table)
        elif starts_steps and self._is_wanted(table, step, job.is_resting):
            if found.is_claimed:
                self._claimed_by_others.add(table)
                self._wake_at[table] = 0
            elif self._jobs.count(Purpose.LIVE) < self._context.limits.parallel_steps:
                self._start_step(Job(table, Purpose.LIVE, job.view, step))
                return
            else:
                self.agenda.wake([table], self.agenda.active[table])
        self._end_turn(table)

    def _is_wanted(self, table: Table, step: Step, is_resting: bool) -> bool:
        if not self._scope.takes(step):
            return False
        if step.role != "live":
            return True
        if is_resting:
            until = self._wake_at[table] = self._resting_until[table]
            self._polling.come_at(until)
            return False
        if table in self._barriers.repairing and table not in self._failures:
            self._wake_at[table] = 0
            return False
        return self.agenda.active[table].is_live

    def _end_turn(self, table: Table) -> None:
        """Ends the turn. A catch-up wakes the readers even after no work, since another run may have done it."""
        if (turn := self.agenda.end(table)).is_live and not self._is_following:
            self.agenda.wake(self.agenda.readers(table), replace(turn, affects_slices=False))

    def _ended(self, job: Job) -> None:
        table, has_turn = job.table, job.purpose in (Purpose.PLAN, Purpose.LIVE)
        turn = self.agenda.active[table] if has_turn else Turn(self._new_turn().round)
        self._adopt(self.view.reloaded([table]), Turn(turn.round))
        self._has_news = True
        if job.commits or (job.step and not job.error):
            self.last_work = time.monotonic()
        report(self._listener, job.commits)
        if job.commits and job.purpose is not Purpose.UPKEEP:
            self._upkeep.count(table)
        if job.purpose is Purpose.UPKEEP:
            self._upkeep_ended(job)
        elif job.purpose is Purpose.SLICE:
            self._slice_ended(job)
        else:
            self._turn_ended(job, turn)

    def _turn_ended(self, job: Job, turn: Turn) -> None:
        table, error = job.table, job.error
        if self._is_first_hang(job) or isinstance(error, LostRace):
            self._adopt(self.view.reloaded(table.upstream), turn)
            self.agenda.wake([table], turn)
        elif isinstance(error, Exception):
            self._fail(table, error)
        elif job.step and job.step.role == "preparation":
            self.agenda.wake([table], turn)
        elif job.step and job.step.action == BESIDE:  # Its readers need not wait, and it is still owed its new data.
            self._recovered(table)
            self.agenda.wake([table], replace(self._new_turn(), is_live=turn.is_live or self._is_following))
        else:
            self._recovered(table)
            self.agenda.wake([table], self._new_turn())
            if table.every and self._is_following:
                self._resting_until[table] = job.task.started + table.every.total_seconds()
        self._end_turn(table)

    def _slice_ended(self, job: Job) -> None:
        assert job.step is not None
        if not isinstance(job.error, Exception) or isinstance(job.error, LostRace):
            self.slices.tried(job.step, self.view.pending(job.table))
        elif not self._is_first_hang(job):
            self._fail(job.table, job.error, job.step.cause, job.step.ranges)

    def _upkeep_ended(self, job: Job) -> None:
        """Only warns of a failure, which leaves the table slower but correct. A later commit queues upkeep again."""
        if isinstance(job.error, Exception) and not isinstance(job.error, LostRace):
            self._listener.warned(f"Upkeep of {job.table.name} failed, and will be tried again: {explain(job.error)}")

    def _is_first_hang(self, job: Job) -> bool:
        """Warns and returns True if this is the table's first timeout, which is retried at once. A second fails."""
        if is_first := isinstance(job.error, Hung) and self._jobs.hangs[job.table] == 1:
            self._listener.warned(str(job.error))
        return is_first

    def _fail(self, table: Table, error: Exception, cause: str | None = None, ranges: Ranges = NOTHING) -> None:
        self._failures.add(table, error, cause, ranges)
        note_failure(self.view, table, ranges)

    def _recovered(self, table: Table) -> None:
        if self._failures.stepped(table):
            self.agenda.wake((other for other in self._tables if table in other.ancestors), self.agenda.active[table])
