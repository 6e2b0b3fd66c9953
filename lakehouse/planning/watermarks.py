"""Watermarks. A row is late if it is below one; None means that nothing is late yet."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import timedelta

from lakehouse.planning.inputs import InputView, Watermarks
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.times import EARLIEST, greatest, shift


def watermarks_of(progress: Progress) -> Watermarks:
    return {table: position.watermark for table, position in progress.inputs.items()}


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


def lift_idle(inputs: Sequence[InputView], idle: Collection[str]) -> Sequence[InputView]:
    """An idle input counts as being as far as the slowest of the others. If all are idle, nothing moves."""
    least = min((view.position.watermark or EARLIEST for view in inputs if view.table not in idle), default=EARLIEST)
    return [
        replace(view, position=replace(view.position, watermark=least))
        if (view.position.watermark or EARLIEST) < least
        else view
        for view in inputs
    ]


def complete(progress: Progress) -> Ranges:
    """The watermark has passed these times, and none is pending. Only a late row or a backfill changes them."""
    return Ranges.between(None, progress.watermark) - progress.pending if progress.watermark else NOTHING
