"""A table at one snapshot, for a user's own assets."""

from collections.abc import Iterator
from datetime import datetime

from pyspark.sql import DataFrame, SparkSession

from lakehouse.planning.inputs import extent
from lakehouse.planning.ranges import Grain, Ranges
from lakehouse.planning.watermarks import complete
from lakehouse.runtime.families.frames import cut
from lakehouse.spark.setup.catalog import attach
from lakehouse.spark.tables import Tables
from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.history.state import TableState


class Pinned:
    """A table at one snapshot, as `Lake.pin` returns it. Only `read` needs Spark."""

    def __init__(self, grain: Grain | None, state: TableState, store: Store) -> None:
        self._grain, self._state, self._store = grain, state, store

    @property
    def snapshot_id(self) -> int | None:
        return self._state.head_id

    def is_complete(self, start: datetime | None, end: datetime) -> bool:
        """Whether the watermark has passed `end`, and nothing from `start` to there is pending."""
        return not Ranges.between(start, end) - complete(self._state.progress)

    def complete_partitions(self, since: datetime | None = None) -> Iterator[tuple[datetime, datetime]]:
        """Yields the start and end of each partition with rows, oldest first, up to the first incomplete time."""
        if (grain := self._grain) is None:
            return
        later = Ranges.between(since, None)
        for start in grain.starts(extent(self._state.files(later)) & later):
            if not self.is_complete(since, start + grain.length):
                return
            yield start, start + grain.length

    def read(self, spark: SparkSession, start: datetime | None = None, end: datetime | None = None) -> DataFrame:
        """The rows from `start`, included, to `end`. `spark` must have the jars, as by `lh.spark_config`."""
        attach(spark, self._store.name, self._store.properties)
        rows = Tables(spark, self._store.name).at(self._state.iceberg, self.snapshot_id)
        if self._grain is None and start is end is None:  # A keyed table may have rows without event time.
            return rows
        return cut(rows, self._state, Ranges.between(start, end))
