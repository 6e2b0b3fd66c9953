"""`lakehouse run`."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from lakehouse.backoff import backoff
from lakehouse.cli.display import Display
from lakehouse.cli.project import open_project
from lakehouse.cli.recompiling import SECONDS_AFTER_NO_CHANGE, compile_stale, ending_when_stale
from lakehouse.cli.signals import interrupt_on_stop_signals
from lakehouse.cli.terminal import printable, talk
from lakehouse.dbt_projects.project import LOADED
from lakehouse.declaring.table import Table
from lakehouse.errors import SparkLost
from lakehouse.execution.context import Context
from lakehouse.operations.checks import check_warning
from lakehouse.readers.files.unfinished import DOUBT
from lakehouse.readers.reader import Unread
from lakehouse.runtime.family import family_of
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.runtime.view import View

_RESTARTS_VARIABLE, _LONGEST_PAUSE = "LAKEHOUSE_RESTARTS", 300
# One answer in a dbt model's text may decide the next question, but they must come to rest.
_COMPILATIONS_VARIABLE, _MAX_COMPILATIONS = "LAKEHOUSE_COMPILATIONS", 5

Restart = Mapping[str, str] | None
"""If the run is to start again, what its successor is told."""


@dataclass
class Run:
    module: str | None
    follow: bool
    complete: bool
    now: datetime | None
    select: Sequence[str]

    @property
    def flags(self) -> list[str]:
        switches = {"--follow": self.follow, "--assume-complete": self.complete}
        values = {
            "--module": self.module,
            "--now": self.now and self.now.isoformat(),
            "--select": " ".join(self.select),
        }
        return [flag for flag, is_on in switches.items() if is_on] + [f"{f}={v}" for f, v in values.items() if v]


def run_tables(run: Run) -> None:
    interrupt_on_stop_signals(is_usual_end=run.follow)
    environment = dict(os.environ)
    with suppress(KeyboardInterrupt) if run.follow else nullcontext():
        if (restart := _follow(run) if run.follow else _catch_up(run)) is not None:
            # As a new process, since PySpark cannot replace a JVM that has died, nor Python its definitions.
            os.execve(
                sys.executable, [sys.executable, "-m", "lakehouse", "run", *run.flags], {**environment, **restart}
            )


def _catch_up(run: Run) -> Restart:
    with open_project(run.module) as (project, context), Display(show_failures=False) as display:
        context.given_time, tables = run.now, project.selected(run.select)
        (scheduler := Scheduler(context, tables, display)).catch_up(complete=run.complete)
        view, unread = _unread(context, tables, scheduler)
        # A file that was saved a moment ago, without its last line break, is worth waiting for.
        if pause := max((wait for found in unread.values() for wait in found.waits if wait <= DOUBT), default=None):
            time.sleep(pause.total_seconds())
            scheduler.catch_up(complete=run.complete)
            view, unread = _unread(context, tables, scheduler)
        compilations = int(os.environ.get(_COMPILATIONS_VARIABLE, 0))
        if compile_stale(context, may_compile=compilations < _MAX_COMPILATIONS):
            return {_COMPILATIONS_VARIABLE: str(compilations + 1)}
        _warn_of_unread_files(unread)
        scheduler.failures.raise_any()
        held = [line for table in tables if (line := family_of(table).undecided(view, table))]
        failing = [line for table in tables if (line := check_warning(view, table))]
    for line in failing:
        talk.print(line, style="yellow")
    for line in held:
        talk.print(line)
    if paused := sorted(view.paused):
        names = paused[0] + f" and {len(paused) - 1:,} more" * (len(paused) > 1)
        talk.print(f"Paused, and so not up to date: {names}. To go on: lakehouse resume", style="yellow")
    elif held:
        talk.print("Every batch is committed. If no more input will come, run: lakehouse run --assume-complete")
    else:
        waits = any(found.waiting for found in unread.values())
        is_partial = any(node.left_out for declared in LOADED.values() if declared for node in declared.nodes.values())
        but = ", but for those files" if waits else ", but for what is left out above" if is_partial else ""
        talk.print(f"Every {'selected table' if run.select else 'table'} is up to date{but}.")
    return None


def _follow(run: Run) -> Restart:
    started = time.monotonic()
    try:
        with open_project(run.module) as (project, context), Display(show_failures=True) as display:
            context.given_time, scheduler = run.now, Scheduler(context, project.selected(run.select), display)
            if run.complete:
                scheduler.catch_up(complete=True)
                run.complete = False
            pause = 0.0
            while True:
                with ending_when_stale(context, pause):
                    scheduler.follow(poll=timedelta(seconds=1))
                if compile_stale(context, may_compile=True):
                    return {}
                context.should_end.clear()
                pause = SECONDS_AFTER_NO_CHANGE
    except SparkLost as error:
        has_lasted = time.monotonic() - started > _LONGEST_PAUSE
        restarts = 1 if has_lasted else int(os.environ.get(_RESTARTS_VARIABLE, 0)) + 1
        pause = backoff(restarts, 1, _LONGEST_PAUSE)
        talk.print(f"{error} Starting again in {pause:.0f} s.", style="yellow")
        time.sleep(pause)
        return {_RESTARTS_VARIABLE: str(restarts)}


def _unread(context: Context, tables: Sequence[Table], scheduler: Scheduler) -> tuple[View, dict[Table, Unread]]:
    view = View.of(context, tables)
    moving = (table for table in view.tables if table not in scheduler.failures and table.name not in view.paused)
    return view, {table: family_of(table).unread(view, table) for table in moving}


def _warn_of_unread_files(found: Mapping[Table, Unread]) -> None:
    for table, unread in found.items():
        for why in unread.waiting[:10]:
            talk.print(f"{table.name}: {printable(why)}.", style="yellow")
