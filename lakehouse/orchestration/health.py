"""Which tables have failed, as one run knows it and shows it."""

from collections.abc import Collection

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.orchestration.changes import Changes
from lakehouse.orchestration.failed_tables import (
    FailedTable,
    add_failure,
    failed_tables,
    mark_failed,
    remove_failure,
    stalled_keys,
    with_downstream,
)
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.view import View


class Health:
    """Tracks failed tables for one run. `job` is None in an asset's step, whose failure Dagster shows by itself."""

    def __init__(self, instance: dg.DagsterInstance, pipeline: Pipeline, job: str | None, location: str | None) -> None:
        self._instance, self._pipeline, self._job, self._location = instance, pipeline, job, location
        self._stored: list[FailedTable] = []
        self._failing: dict[Table, str] = {}
        """The causes of the failures in this run."""

        self._working: set[Table] = set()
        """The tables that have shown that they work since `remove_mended` was last called."""

        self._to_mark: set[Table] = set()
        self._marked: set[tuple[Table, str | None]] = set()

    @property
    def stored(self) -> set[Table]:
        return {failure.table for failure in self._stored}

    @property
    def failed(self) -> set[Table]:
        """The failed tables that hold up those downstream. A failure in an asset's own step is not among them."""
        return self.stored.union(self._failing if self._job else ())

    def is_failing(self, table: Table) -> bool:
        return table in self._failing or table in self.stored

    def add(self, table: Table, changes: Changes) -> None:
        if changes.failure:
            self._failing[table] = changes.failure
            self._to_mark.add(table)
        elif changes.has_recovered:
            self._failing.pop(table, None)
        if changes.has_recovered or (changes.has_commits and self._job):
            self._working.add(table)

    def load(self) -> None:
        self._stored = failed_tables(self._instance, self._pipeline)

    def remove_mended(self, *, has_tried_all: bool) -> None:
        """Removes from Dagster the earlier failures that this run has disproved."""
        for failure in list(self._stored):
            is_mended = failure.table in self._working or (has_tried_all and self._job)
            if is_mended and failure.table not in self._failing and self._answers_for(failure):
                remove_failure(self._instance, self._pipeline, failure)
                self._stored.remove(failure)
                self._marked.clear()
        self._working.clear()

    def store(self) -> None:
        """Adds this run's failures. Dagster shows an asset as failed only if the failure came after its last report."""
        known = {failure.table for failure in self._stored if self._answers_for(failure)}
        for table in self._failing.keys() - known:
            if self._job:
                cause = self._failing[table]
                self._stored.append(
                    add_failure(self._instance, self._pipeline, table, self._job, cause, self._location)
                )

    def note_materialized(self, table: Table, key: str | None) -> None:
        self._marked.discard((table, key))

    def mark_partitions(self, view: View, unreported: Collection[Table]) -> None:
        """Shows the stalled partitions as failed, but only after the materializations that would clear the mark."""
        for failure in self._stored:
            if failure.table in self._to_mark and failure.table not in unreported:
                for table in with_downstream(self._pipeline, [failure.table]) if self._job else ():
                    for key in stalled_keys(self._pipeline, table, view.pending(table)):
                        if (table, key) not in self._marked:
                            mark_failed(self._instance, self._pipeline, failure, table, key)
                            self._marked.add((table, key))
                self._to_mark.remove(failure.table)

    def _answers_for(self, failure: FailedTable) -> bool:
        """Whether this run may clear the failure. The live job and the rebuild job each retry only their own."""
        return self._job in (None, failure.job) or not self._pipeline.rebuilds
