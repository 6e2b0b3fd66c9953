"""A table's partitions as Dagster names them."""

from datetime import UTC, datetime

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.declaring.views import Readable
from lakehouse.orchestration import unlisted
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Grain, Ranges
from lakehouse.planning.times import TICK, greatest
from lakehouse.runtime.pipeline import Pipeline

_FORMATS = {Grain.HOUR: "%Y-%m-%d-%H:%M", Grain.DAY: "%Y-%m-%d"}


def asset_key(table: Readable) -> dg.AssetKey:
    return dg.AssetKey(list(table.asset_key))


def key_of(grain: Grain, instant: datetime) -> str:
    return grain.floor(instant).strftime(_FORMATS[grain])


def partitions_def(pipeline: Pipeline, table: Table) -> dg.TimeWindowPartitionsDefinition | None:
    if table.grain is None or not table.is_ours:
        return None
    kind = dg.HourlyPartitionsDefinition if table.grain is Grain.HOUR else dg.DailyPartitionsDefinition
    # The offset shows the partition that is still being filled.
    return kind(start_date=key_of(table.grain, pipeline.start), end_offset=1)


def keys_in(pipeline: Pipeline, table: Table, ranges: Ranges) -> list[str]:
    """Lists the partition keys in `ranges`, oldest first, from the pipeline's start to the present."""
    assert table.grain is not None
    shown = Ranges.between(table.grain.floor(pipeline.start), datetime.now(UTC))
    return [key_of(table.grain, start) for start in table.grain.starts(ranges & shown)]


def window_of(table: Table, key: str | None) -> Ranges:
    if table.grain is None or key is None:
        return ALL_TIME
    start = datetime.strptime(key, _FORMATS[table.grain]).replace(tzinfo=UTC)
    return Ranges.between(start, start + table.grain.length)


def newest_key(table: Table, progress: Progress) -> str | None:
    """The partition that is being filled. None if the table has no partitions, or no rows yet."""
    return key_of(table.grain, min(end - TICK, datetime.now(UTC))) if table.grain and (end := _end(progress)) else None


def built_ranges(progress: Progress) -> Ranges:
    """Returns the event times that are built and not pending, including those without rows."""
    return Ranges.between(None, end) - progress.pending if (end := _end(progress)) else NOTHING


def unreported(instance: dg.DagsterInstance, pipeline: Pipeline, table: Table, built: Ranges) -> list[str | None]:
    """Lists the built partitions that Dagster lacks, because they were built elsewhere or its storage is new."""
    if table.grain is None:
        return [] if instance.get_latest_materialization_event(asset_key(table)) else [None]
    keys = keys_in(pipeline, table, built)
    known = unlisted.materialized_partitions(instance, asset_key(table)) if keys else None
    return [] if known is None else [key for key in keys if key not in known]


def _end(progress: Progress) -> datetime | None:
    return greatest([progress.watermark, progress.latest and progress.latest + TICK])
