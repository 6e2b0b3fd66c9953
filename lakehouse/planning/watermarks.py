"""Watermarks. A row is late if it is below one; None means that nothing is late yet."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from lakehouse.planning.inputs import InputView, Watermarks
from lakehouse.planning.progress import PartitionProgress, Progress
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.times import EARLIEST, LATEST, greatest, shift, show_duration, show_instant

_CLOCK_SKEW = timedelta(minutes=1)


def watermarks_of(progress: Progress) -> Watermarks:
    return {table: position.watermark for table, position in progress.inputs.items()}


def watermark_at(latest: datetime | None, now: datetime, delay: timedelta) -> datetime | None:
    """Returns `latest` less `delay`. A time ahead of the clock counts as `now`, since earlier rows are still due."""
    return latest and shift(min(latest, now), -delay)


def with_source_watermark(
    progress: Progress, delay: timedelta, idle_after: timedelta | None = None, now: datetime = LATEST
) -> Progress:
    """Advances a source's watermark. It stays put during a backlog, whose rows may come in any order."""
    slowest = slowest_partition(progress, idle_after)
    latest = progress.partitions[slowest].latest if slowest else progress.latest
    if progress.backlog_end is not None:
        return progress
    return replace(progress, watermark=greatest([progress.watermark, watermark_at(latest, now, delay)]))


def clock_warning(table: str, latest: datetime | None, now: datetime) -> str | None:
    if latest is None or latest - now <= _CLOCK_SKEW:
        return None
    return (
        f"{table} has a row dated {show_duration(latest - now)} ahead of the clock, at {show_instant(latest)} UTC. "
        "Its watermark stays behind the clock. Check the time zone of its input, or lower max_future."
    )


def slowest_partition(progress: Progress, idle_after: timedelta | None) -> str | None:
    """Names the topic partition furthest behind, ignoring any that went silent over `idle_after` before the last."""
    arrivals = {name: partition.arrived for name, partition in progress.partitions.items()}
    last = max(arrivals.values(), default=EARLIEST)
    awake = [name for name, arrived in arrivals.items() if idle_after is None or last - arrived <= idle_after]
    return min(awake, key=lambda name: progress.partitions[name].latest, default=None)


def with_partitions(
    progress: Progress, partitions: Collection[str], latest: Mapping[str, datetime], now: datetime
) -> Progress:
    """Records each topic partition's `latest` event time, and forgets the partitions that are not read."""
    kept = {name: known for name, known in progress.partitions.items() if name in partitions}
    for name in latest.keys() & set(partitions):
        kept[name] = PartitionProgress(max(latest[name], kept[name].latest if name in kept else EARLIEST), now)
    return replace(progress, partitions=dict(sorted(kept.items())))


def with_derived_watermark(progress: Progress, inputs: Sequence[InputView]) -> Progress:
    """Advances the watermark to the inputs' least, less the reach, but never beyond history yet to be built."""
    least = min(progress.inputs[view.table].watermark or EARLIEST for view in inputs if view.reach.is_awaited)
    watermark = min(view.reach.settled(least) for view in inputs)
    if progress.unbuilt:
        watermark = min(watermark, progress.unbuilt.start)
    if watermark == EARLIEST:
        return progress
    return replace(progress, watermark=greatest([progress.watermark, watermark]))


def lift_idle(inputs: Sequence[InputView], idle: Collection[str]) -> Sequence[InputView]:
    """Raises each idle input's watermark to that of the slowest active one. If all are idle, nothing moves."""
    least = min((view.position.watermark or EARLIEST for view in inputs if view.table not in idle), default=EARLIEST)
    return [
        replace(view, position=replace(view.position, watermark=least))
        if (view.position.watermark or EARLIEST) < least
        else view
        for view in inputs
    ]


def complete(progress: Progress) -> Ranges:
    """Returns the times below the watermark that are not pending. Only a late row or a backfill changes them."""
    return Ranges.between(None, progress.watermark) - progress.pending if progress.watermark else NOTHING
