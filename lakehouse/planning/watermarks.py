"""Watermarks. A row is late if it is below one; None means that nothing is late yet."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from lakehouse.planning.inputs import InputView
from lakehouse.planning.progress import Progress
from lakehouse.planning.times import EARLIEST, greatest, shift


def with_source_watermark(progress: Progress, delay: timedelta) -> Progress:
    """A backlog may come in any order, so the watermark waits for its end."""
    if progress.latest is None or progress.backlog_end is not None:
        return progress
    return replace(progress, watermark=greatest([progress.watermark, shift(progress.latest, -delay)]))


def with_derived_watermark(progress: Progress, inputs: Sequence[InputView]) -> Progress:
    """The least input watermark, less the reach, and never beyond history that is yet to be built."""
    least = min(progress.inputs[view.table].watermark or EARLIEST for view in inputs)
    watermark = min(view.reach.settled(least) for view in inputs)
    if progress.unbuilt:
        watermark = min(watermark, progress.unbuilt.start)
    if watermark == EARLIEST:
        return progress
    return replace(progress, watermark=greatest([progress.watermark, watermark]))


def is_complete(progress: Progress, start: datetime, end: datetime) -> bool:
    """Only a late row or a backfill can change a complete range."""
    passed = progress.watermark is not None and end <= progress.watermark
    return passed and not any(range_.start < end and start < range_.end for range_ in progress.pending)
