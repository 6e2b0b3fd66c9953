"""`lakehouse run`."""

from contextlib import suppress
from datetime import timedelta

from lakehouse.cli.display import Display
from lakehouse.cli.processes import interrupt_on_stop_signals
from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import talk
from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Table
from lakehouse.runtime.context import Context
from lakehouse.runtime.runner import Runner
from lakehouse.runtime.survey import load, peek_arrivals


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
        _warn_of_altered_files(context, [table for table in project.tables if table not in runner.failures])
        runner.failures.raise_any()
    talk.print("Every table is up to date.")


def _warn_of_altered_files(context: Context, tables: list[Table]) -> None:
    for table in tables:
        if isinstance(table, Ingested):
            for name in peek_arrivals(context, table, load(context, table)).altered[:10]:
                talk.print(f"{table.name}: {name} changed after it was read, and is not read again.", style="yellow")
