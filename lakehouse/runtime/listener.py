"""The callbacks through which a run reports its progress, such as to the terminal or to Dagster."""

from collections.abc import Iterable

from lakehouse.declaring.table import Table
from lakehouse.planning.rebuild import to_go
from lakehouse.writing.batch import Commit


class Listener:
    """Every call comes from the scheduler's thread, which starts no step meanwhile. So each must return quickly."""

    def working(self, table: Table) -> None: ...

    def committed(self, commit: Commit) -> None: ...

    def failed(self, table: Table, error: Exception) -> None: ...

    def recovered(self, table: Table) -> None: ...

    def noted(self, message: str) -> None: ...

    def warned(self, message: str) -> None: ...

    def between_steps(self, idle: bool) -> None:
        """Called after each step and each poll. The run is `idle` if nothing is under way."""


def report(listener: Listener, commits: Iterable[Commit]) -> None:
    for commit in commits:
        if not commit.is_beside:
            listener.committed(commit)
        elif (record := commit.state.progress).pending and record.operation == "rebuild":
            listener.noted(f"{commit.table.name}: rebuilding beside its old rows; {to_go(record, commit.table.grain)}.")
        for warning in commit.warnings:
            listener.warned(warning)
