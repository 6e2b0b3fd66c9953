"""`lakehouse run`."""

import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta

from lakehouse.backoff import backoff
from lakehouse.cli.display import Display
from lakehouse.cli.project import open_project
from lakehouse.cli.signals import interrupt_on_stop_signals
from lakehouse.cli.terminal import printable, talk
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


def run_tables(module: str | None, follow: bool, complete: bool, now: datetime | None) -> None:
    interrupt_on_stop_signals(is_usual_end=follow)
    if follow:
        with suppress(KeyboardInterrupt):
            _follow(module, complete, now)
        return
    with open_project(module) as (project, context), Display(show_failures=False) as display:
        context.given_time, scheduler = now, Scheduler(context, project.tables, display)
        scheduler.catch_up(complete=complete)
        view, unread = _unread(context, scheduler)
        # A file that was saved a moment ago, without its last line break, is worth waiting for.
        if pause := max((wait for found in unread.values() for wait in found.waits if wait <= DOUBT), default=None):
            time.sleep(pause.total_seconds())
            scheduler.catch_up(complete=complete)
            view, unread = _unread(context, scheduler)
        _warn_of_unread_files(unread)
        scheduler.failures.raise_any()
        held = [line for table in project.tables if (line := family_of(table).undecided(view, table))]
        failing = [line for table in project.tables if (line := check_warning(view, table))]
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
        talk.print("Every table is up to date, but for those files." if waits else "Every table is up to date.")


def _follow(module: str | None, complete: bool, now: datetime | None) -> None:
    started, environment = time.monotonic(), dict(os.environ)
    try:
        with open_project(module) as (project, context), Display(show_failures=True) as display:
            context.given_time, scheduler = now, Scheduler(context, project.tables, display)
            if complete:
                scheduler.catch_up(complete=True)
                complete = False
            scheduler.follow(poll=timedelta(seconds=1))
    except SparkLost as error:
        has_lasted = time.monotonic() - started > _LONGEST_PAUSE
        restarts = 1 if has_lasted else int(os.environ.get(_RESTARTS_VARIABLE, 0)) + 1
        pause = backoff(restarts, 1, _LONGEST_PAUSE)
        talk.print(f"{error} Starting again in {pause:.0f} s.", style="yellow")
        time.sleep(pause)
        # As a new process, since PySpark cannot replace a JVM that has died.
        flags = ["--follow", *["--assume-complete"] * complete, *(["--module", module] if module else [])]
        flags += ["--now", now.isoformat()] if now else []
        os.execve(
            sys.executable,
            [sys.executable, "-m", "lakehouse", "run", *flags],
            environment | {_RESTARTS_VARIABLE: str(restarts)},
        )


def _unread(context: Context, scheduler: Scheduler) -> tuple[View, dict[Table, Unread]]:
    view = View.of(context, context.tables)
    moving = (table for table in view.tables if table not in scheduler.failures and table.name not in view.paused)
    return view, {table: family_of(table).unread(view, table) for table in moving}


def _warn_of_unread_files(found: Mapping[Table, Unread]) -> None:
    for table, unread in found.items():
        for why in unread.waiting[:10]:
            talk.print(f"{table.name}: {printable(why)}.", style="yellow")
