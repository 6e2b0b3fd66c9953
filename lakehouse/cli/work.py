"""`lakehouse run` and `lakehouse backfill`."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta
from typing import Self

from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from lakehouse.cli.processes import interrupt_on_stop_signals
from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import talk
from lakehouse.errors import LakehouseError
from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Derived, Table
from lakehouse.planning.ranges import Ranges
from lakehouse.runtime.backfill import backfill
from lakehouse.runtime.batch import Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.runner import Listener, Runner, describe_failure
from lakehouse.runtime.survey import load, peek_arrivals


def run_tables(module: str | None, follow: bool, complete: bool) -> None:
    with open_project(module) as (project, context), _Display(context, show_failures=follow) as display:
        runner = Runner(context, project.tables, display)
        if follow:
            interrupt_on_stop_signals()
            with suppress(KeyboardInterrupt):
                if complete:
                    runner.catch_up(complete=True)
                runner.follow(poll=timedelta(seconds=1))
            return
        runner.catch_up(complete=complete)
        _warn_of_altered_files(context, [table for table in project.tables if table not in runner.failures])
        runner.raise_failures()
    talk.print("Every table is up to date.")


def backfill_table(module: str | None, name: str, ranges: Ranges) -> None:
    with open_project(module) as (project, context), _Display(context, show_failures=False) as display:
        table = project.table(name)
        if not isinstance(table, Derived):
            raise LakehouseError(
                f"{name} is read from files, each once, so it has nothing to rebuild. Backfill a table that reads it."
            )
        backfill(context, table, ranges, display)
        downstream = [other for other in project.tables if table in with_upstream(other.upstream)]
        for other in downstream:
            runner = Runner(context, [other], display)
            runner.catch_up()
            runner.raise_failures()
    talk.print(f"Rebuilt {name}{' and the tables downstream' * bool(downstream)}.")


def _warn_of_altered_files(context: Context, tables: list[Table]) -> None:
    for table in tables:
        if isinstance(table, Ingested):
            for name in peek_arrivals(context.store, table, load(context.store, table)).altered[:10]:
                talk.print(f"{table.name}: {name} changed after it was read, and is not read again.", style="yellow")


class _Display(Listener):
    """A line for each batch, and in a terminal a bar for each table with a backlog."""

    def __init__(self, context: Context, show_failures: bool) -> None:
        self._context, self._show_failures = context, show_failures
        columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
        self._progress = Progress(*columns, console=talk, transient=True, disable=not talk.is_terminal)
        self._current = self._progress.add_task("Starting", total=None)
        self._bars: dict[Table, TaskID] = {}
        self._most: Counter[Table] = Counter()

    def working(self, table: Table) -> None:
        self._progress.update(self._current, description=table.name)

    def between_passes(self, idle: bool) -> None:
        if idle:
            self._progress.update(self._current, description="Waiting for data")

    def committed(self, commit: Commit) -> None:
        progress = commit.state.progress
        if commit.written or commit.quarantined or progress.operation == "rebuild":
            what = f"rebuilt {progress.changed.at_most(1)}: " if progress.operation == "rebuild" else ""
            quarantined = f", {commit.quarantined:,} quarantined" if commit.quarantined else ""
            rows = f"{commit.written:,} row{'s' * (commit.written != 1)}"
            talk.print(f"{commit.table.name}: {what}{rows}{quarantined} ({commit.seconds:.1f} s)")
        self._show_backlog(commit)

    def failed(self, table: Table, error: Exception) -> None:
        if self._show_failures:
            talk.print(describe_failure(table, error), style="red")

    def warned(self, message: str) -> None:
        talk.print(message, style="yellow")

    def _show_backlog(self, commit: Commit) -> None:
        table, progress = commit.table, commit.state.progress
        if isinstance(table, Ingested):
            is_behind = progress.backlog_end is not None
            left, unit = (len(peek_arrivals(self._context.store, table, commit.state).new) if is_behind else 0, "files")
        else:
            assert table.grain is not None
            left, unit = (sum((end - start) // table.grain.length for start, end in progress.pending), "partitions")
        if left:
            if table not in self._bars:
                self._bars[table] = self._progress.add_task("")
            most = self._most[table] = max(self._most[table], left)
            description = f"{table.name}: {left:,} {unit} to go"
            self._progress.update(self._bars[table], description=description, total=most, completed=most - left)
        elif table in self._bars:
            self._progress.remove_task(self._bars.pop(table))
            del self._most[table]

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if talk.is_terminal:
            self._progress.stop()
