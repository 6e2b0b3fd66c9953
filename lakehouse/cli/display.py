"""Shows a run in the terminal."""

from collections import Counter
from typing import Self

from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from lakehouse.cli.terminal import printable, talk
from lakehouse.declaring.table import Table
from lakehouse.operations.pace import Pace, rebuilt
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.scheduling.failures import describe_failure
from lakehouse.writing.batch import Commit
from lakehouse.writing.warned import broken_warnings


class Display(Listener):
    """A line for each batch, and in a terminal a bar for each table with a backlog."""

    def __init__(self, show_failures: bool) -> None:
        self._show_failures = show_failures
        columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
        self._progress = Progress(*columns, console=talk, transient=True, disable=not talk.is_terminal)
        self._current = self._progress.add_task("Starting", total=None)
        self._bars: dict[Table, TaskID] = {}
        self._most: Counter[Table] = Counter()
        self._pace = Pace()

    def working(self, table: Table) -> None:
        if not self._pace.left:
            self._progress.update(self._current, description=table.name)

    def between_steps(self, idle: bool) -> None:
        if self._pace.table and self._pace.left:
            self._progress.update(self._current, description=f"{self._pace.table.name}: {self._pace}")
        elif idle:
            self._progress.update(self._current, description="Waiting for data")

    def committed(self, commit: Commit) -> None:
        progress = commit.state.progress
        self._pace.note(commit.table, progress, commit.seconds)
        is_slice = progress.operation == "rebuild"
        if commit.written or commit.quarantined or is_slice:
            what = f"{rebuilt(commit.table, progress)}: " if is_slice else ""
            quarantined = f", {commit.quarantined:,} quarantined" if commit.quarantined else ""
            rows = f"wrote {commit.written:,} row{'s' * (commit.written != 1)}"
            outlook = f"; {self._pace}" if is_slice and commit.table.grain and self._pace.left else ""
            talk.print(f"{commit.table.name}: {what}{rows}{quarantined} ({commit.seconds:.1f} s){outlook}")
        if commit.fault:
            talk.print(f"  such as {printable(commit.fault)}", style="yellow")
        for warning in broken_warnings(commit.table, commit.counts):
            self.warned(warning)
        self._show_backlog(commit)

    def failed(self, table: Table, error: Exception) -> None:
        if self._show_failures:
            talk.print(describe_failure(table, error), style="red")

    def noted(self, message: str) -> None:
        talk.print(message)

    def warned(self, message: str) -> None:
        talk.print(message, style="yellow")

    def _show_backlog(self, commit: Commit) -> None:
        table = commit.table
        left, unit = commit.left or (self._pace.left_in(table), "partitions")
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
