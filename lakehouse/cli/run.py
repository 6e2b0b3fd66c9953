"""`lakehouse run`."""

import time
from contextlib import suppress
from datetime import timedelta

from lakehouse.cli.display import Display
from lakehouse.cli.processes import interrupt_on_stop_signals
from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import printable, talk
from lakehouse.kinds.table import Table
from lakehouse.readers.unfinished import DOUBT
from lakehouse.runtime.context import Context
from lakehouse.runtime.runner import Runner
from lakehouse.runtime.survey import load, unread_files


def run_tables(module: str | None, follow: bool, complete: bool) -> None:
    interrupt_on_stop_signals()
    with open_project(module) as (project, context), Display(context, show_failures=follow) as display:
        runner = Runner(context, project.tables, display)
        if follow:
            with suppress(KeyboardInterrupt):
                if complete:
                    runner.catch_up(complete=True)
                runner.follow(poll=timedelta(seconds=1))
            return
        runner.catch_up(complete=complete)
        if pause := _short_wait(context, [table for table in project.tables if table not in runner.failures]):
            time.sleep(pause.total_seconds())
            runner.catch_up(complete=complete)
        waits = _warn_of_unread_files(context, [table for table in project.tables if table not in runner.failures])
        runner.failures.raise_any()
    talk.print("Every table is up to date, but for those files." if waits else "Every table is up to date.")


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
