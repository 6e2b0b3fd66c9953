"""Tables at one snapshot each, for a user's own assets and for other engines."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from pyspark.sql import DataFrame, SparkSession

from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.planning.inputs import extent
from lakehouse.planning.ranges import Grain, Ranges
from lakehouse.planning.watermarks import complete
from lakehouse.runtime.families.frames import cut
from lakehouse.runtime.moments.together import at_common_moment
from lakehouse.runtime.view import View
from lakehouse.spark.setup.catalog import attach
from lakehouse.spark.tables import Tables
from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.commits.fence import add_tag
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


def pin_together(context: Context, tables: Sequence[Table]) -> list[Pinned] | None:
    if not all(map((view := View.of(context, tables)).state, tables)):
        return None
    moment = at_common_moment(view, tables)
    return [Pinned(table.grain, moment.built(table), context.store) for table in tables]


def tag_together(moment: View, tables: Sequence[Table], tag: str, kept: timedelta) -> None:
    """A tag is never moved, since no catalog could move it in all the tables at once."""
    for table in tables:
        if not table.is_ours:
            raise LakehouseError(f"{table.name} is written by another engine, and gets no tag. Nothing was changed.")
        if tag in moment.built(table).iceberg.refs():
            raise LakehouseError(f"{table.name} has a tag or branch {tag} already. Nothing was changed. Take another.")
    for table in tables:
        add_tag(moment.context.store, moment.built(table), tag, kept)
