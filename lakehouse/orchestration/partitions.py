"""A table's partitions as Dagster names them."""

from datetime import UTC, datetime

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import Grain, Ranges
from lakehouse.planning.times import TICK, greatest
from lakehouse.runtime.pipeline import Pipeline

_FORMATS = {Grain.HOUR: "%Y-%m-%d-%H:%M", Grain.DAY: "%Y-%m-%d"}


def asset_key(table: Table) -> dg.AssetKey:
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
    """Oldest first. Dagster has no partitions before the pipeline's start or after the present."""
    assert table.grain is not None
    shown = Ranges.between(table.grain.floor(pipeline.start), datetime.now(UTC))
    return [key_of(table.grain, start) for start in table.grain.starts(ranges & shown)]


def built_keys(pipeline: Pipeline, table: Table, progress: Progress) -> list[str]:
    """The partitions that hold what they should so far, empty ones too."""
    end = greatest([progress.watermark, progress.latest and progress.latest + TICK])
    return keys_in(pipeline, table, Ranges.between(None, end) - progress.pending) if end else []
