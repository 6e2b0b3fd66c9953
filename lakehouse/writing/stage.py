"""The files that a batch has written for one table, before they are published."""

from collections.abc import Sequence

from pyiceberg.manifest import DataFile
from pyspark.sql import DataFrame

from lakehouse.errors import LostRace
from lakehouse.execution.context import Context
from lakehouse.execution.workers import require_not_stopped
from lakehouse.spark.fetching import Fetched, in_spark
from lakehouse.spark.tables import Writers
from lakehouse.storage.commits import fence
from lakehouse.storage.commits.deletes import Positions, deleting
from lakehouse.storage.commits.small_files import write_small_files
from lakehouse.storage.commits.snapshots import Edit
from lakehouse.storage.history.state import TableState
from lakehouse.storage.sides import hold_edit, hold_files


class Stage:
    """Spark can write files only by committing them, so it gets a branch. Rows that the run has fetched need none."""

    def __init__(self, context: Context, state: TableState, batch: str) -> None:
        self.state = state
        """The table, in the columns that rows are written in."""

        self.files: Sequence[DataFile] = []
        self.on_branch: fence.Staged | None = None
        self._context, self._store, self._batch = context, context.store, batch
        self._has_branch = False
        self._written_by_run: list[str] = []

    def add(self, rows: DataFrame | Fetched, writers: Writers) -> None:
        self.files = self.write(rows, writers)

    def write(self, rows: DataFrame | Fetched, writers: Writers) -> Sequence[DataFile]:
        require_not_stopped()
        if isinstance(rows, Fetched) and (files := write_small_files(self.state.iceberg, rows.rows)) is not None:
            self._written_by_run += [file.file_path for file in files]
            return files
        return self._write_with_spark(in_spark(self._context.spark.session, rows), writers)

    def deleting(self, positions: Positions) -> Edit:
        """Writes the delete files for these rows."""
        edit = deleting(self.state, positions)
        self._written_by_run += [file.file_path for file in edit.added]
        return edit

    def hold(self, edit: Edit | None = None) -> None:
        """Puts a side table's files, or an edit of it, on a branch, where any run can find them after the commit."""
        if edit:
            was_open, self._has_branch = self._has_branch, True
            hold_edit(self._store, self.state, self._batch, edit, is_open=was_open)
        elif not self._has_branch:
            self._has_branch = True
            hold_files(self._store, self.state.name, self._batch, self.files)

    def discard(self) -> None:
        if self._has_branch:
            fence.discard(self._store, self.state.name, self._batch)
        fence.delete_files(self.state, self._written_by_run)

    def _write_with_spark(self, rows: DataFrame, writers: Writers) -> Sequence[DataFile]:
        earlier = self.on_branch
        if not self._has_branch:
            self._has_branch = True
            fence.open_branch(self._store, self.state, self._batch)
        summary = fence.staging_summary(self._batch)
        self._context.spark.write(rows, self.state.iceberg, fence.branch_of(self._batch), summary, writers)
        staged = self.on_branch = fence.staged(self._store.reload(self.state.name), self._batch)
        # Someone may have removed the branch, and Spark then makes it anew, from the head.
        tip = earlier.tip if earlier else self.state.head_id
        if staged is None or (staged.snapshots and staged.snapshots[0].parent_snapshot_id != tip):
            raise LostRace("its branch was removed")
        return [file for file in staged.files if not (earlier and file in earlier.files)]
