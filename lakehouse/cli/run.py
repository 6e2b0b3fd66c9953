"""`lakehouse run`."""

import os
import sys
import time
from contextlib import suppress
from datetime import timedelta

from lakehouse.backoff import backoff
from lakehouse.cli.display import Display
from lakehouse.cli.project import open_project
from lakehouse.cli.signals import interrupt_on_stop_signals
from lakehouse.cli.terminal import printable, talk
from lakehouse.errors import SparkLost
from lakehouse.kinds.table import Table
from lakehouse.readers.unfinished import DOUBT
from lakehouse.runtime.context import Context
from lakehouse.runtime.runner import Runner
from lakehouse.runtime.status import undecided
from lakehouse.runtime.survey import load, unread_files

_RESTARTS_VARIABLE, _LONGEST_PAUSE = "LAKEHOUSE_RESTARTS", 300


def run_tables(module: str | None, follow: bool, complete: bool) -> None:
    interrupt_on_stop_signals(is_usual_end=follow)
    if follow:
        with suppress(KeyboardInterrupt):
            _follow(module, complete)
        return
    with open_project(module) as (project, context), Display(context, show_failures=False) as display:
        runner = Runner(context, project.tables, display)
        runner.catch_up(complete=complete)
        if pause := _short_wait(context, [table for table in project.tables if table not in runner.failures]):
            time.sleep(pause.total_seconds())
            runner.catch_up(complete=complete)
        waits = _warn_of_unread_files(context, [table for table in project.tables if table not in runner.failures])
        runner.failures.raise_any()
        held = [line for table in project.tables if (line := undecided(context, table))]
    for line in held:
        talk.print(line)
    if held:
        talk.print("Every batch is committed. If no more input will come, run: lakehouse run --assume-complete")
    else:
        talk.print("Every table is up to date, but for those files." if waits else "Every table is up to date.")


def _follow(module: str | None, complete: bool) -> None:
    started, environment = time.monotonic(), dict(os.environ)
    try:
        with open_project(module) as (project, context), Display(context, show_failures=True) as display:
            runner = Runner(context, project.tables, display)
            if complete:
                runner.catch_up(complete=True)
                complete = False
            runner.follow(poll=timedelta(seconds=1))
    except SparkLost as error:
        has_lasted = time.monotonic() - started > _LONGEST_PAUSE
        restarts = 1 if has_lasted else int(os.environ.get(_RESTARTS_VARIABLE, 0)) + 1
        pause = backoff(restarts, 1, _LONGEST_PAUSE)
        talk.print(f"{error} Starting again in {pause:.0f} s.", style="yellow")
        time.sleep(pause)
        # As a new process, since PySpark cannot replace a JVM that has died.
        flags = ["--follow", *["--assume-complete"] * complete, *(["--module", module] if module else [])]
        os.execve(
            sys.executable,
            [sys.executable, "-m", "lakehouse", "run", *flags],
            environment | {_RESTARTS_VARIABLE: str(restarts)},
        )


def _short_wait(context: Context, tables: list[Table]) -> timedelta | None:
    """A file that was saved a moment ago, without its last line break, is worth waiting for."""
    found = (unread_files(context, table, load(context, table)) for table in tables if not table.upstream)
    return max((wait for unread in found for wait in unread.waits if wait <= DOUBT), default=None)


def _warn_of_unread_files(context: Context, tables: list[Table]) -> bool:
    """True if any wait to be read."""
    found = {table: unread_files(context, table, load(context, table)) for table in tables if not table.upstream}
    for table, (altered, waiting, _) in found.items():
        changed = [f"{name} changed after it was read, and is not read again" for name in altered[:10]]
        for why in (*changed, *waiting[:10]):
            talk.print(f"{table.name}: {printable(why)}.", style="yellow")
    return any(unread.waiting for unread in found.values())
