"""Reports the partitions of one table that a run has changed, or that Dagster does not know of."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import Any

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.orchestration.changes import Changes
from lakehouse.orchestration.describe import metadata_of
from lakehouse.orchestration.partitions import asset_key, built_ranges, keys_in, newest_key, unreported, window_of
from lakehouse.orchestration.plots import Plots
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.view import View

# A year of hours takes minutes to report, and new data must not wait for that.
_KEYS_A_ROUND = 24


class Materializations:
    """Tracks one table's partitions to report. `reserved` are those that the asset's own step reports at its end."""

    def __init__(self, pipeline: Pipeline, table: Table, reserved: Ranges = NOTHING) -> None:
        self._pipeline, self._table, self._reserved = pipeline, table, reserved
        self._keys: set[str | None] = set()
        self._compared: Ranges | None = None
        """The built partitions that have been compared with Dagster's."""

        self._last_batch: dict[str, Any] = {}
        self._progress = ""
        self._shows_pending: str | None = None
        """The partition that shows the whole table's pending ranges, and must not keep them."""

        self.is_due = True

    def add(self, changes: Changes) -> None:
        self.is_due = True
        self._last_batch = {"rows in batch": changes.written, "seconds": round(changes.seconds, 2)}
        self._last_batch |= {"the last batch read": changes.read} if changes.read else {}
        self._progress = changes.progress or self._progress
        if self._table.grain:  # a step may be killed, so what it commits midway is reported at once
            self._keys.update(keys_in(self._pipeline, self._table, (changes.ranges - self._reserved) | changes.midway))
        elif not self._reserved:
            self._keys.add(None)

    def events(
        self, instance: dg.DagsterInstance, view: View, failed: Collection[Table], plots: Plots
    ) -> Iterator[dg.AssetMaterialization | dg.AssetObservation]:
        """Yields events for the newest few partitions. One counts as reported once the next event is asked for."""
        table, progress = self._table, view.progress(self._table)
        if progress is None:  # it is not built, or it cannot be read and the scheduler says why
            self.is_due = False
            return
        self._add_unreported(instance, built_ranges(progress))
        newest = newest_key(table, progress)
        if self._shows_pending and (self._shows_pending != newest or not progress.pending):
            self._keys.update([self._shows_pending] if window_of(table, self._shows_pending) - self._reserved else [])
            self._shows_pending = None
        self._progress = self._progress if progress.pending else ""
        outlook = {"progress": self._progress} if self._progress else {}

        keys = sorted(self._keys, key=str)[-_KEYS_A_ROUND:]
        if self._last_batch and (not keys or (progress.pending and newest not in keys)):
            yield dg.AssetObservation(
                asset_key(table), metadata=outlook | metadata_of(view, table, failed) | self._last_batch
            )
        for key in keys:  # the asset's page shows the last of them
            if is_whole := key == newest:
                self._shows_pending = key if progress.pending else None
            metadata = metadata_of(view, table, failed, ALL_TIME if is_whole else window_of(table, key))
            metadata = plots.metadata(table, key) | (outlook if is_whole else {}) | metadata | self._last_batch
            yield dg.AssetMaterialization(asset_key(table), partition=key, metadata=metadata)
            self._keys.remove(key)
        self._last_batch, self.is_due = {}, bool(self._keys)

    def _add_unreported(self, instance: dg.DagsterInstance, built: Ranges) -> None:
        """Queues the built partitions that Dagster lacks, such as empty ones that the watermark has passed."""
        if grain := self._table.grain:
            built = grain.cover(built & Ranges.between(None, datetime.now(UTC)))  # Dagster has no later partitions
            new = built - (self._compared or NOTHING) - self._reserved
            self._keys.update(unreported(instance, self._pipeline, self._table, new))
        elif self._compared is None and not self._reserved:
            self._keys.update(unreported(instance, self._pipeline, self._table, ALL_TIME))
        self._compared = (self._compared or NOTHING) | built
