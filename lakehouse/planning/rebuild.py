"""Plans a rebuild: a slice of pending ranges, and the record that follows it."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice, pairwise

from lakehouse.planning.buckets import BUCKETS
from lakehouse.planning.inputs import Interim, Limits, TableView
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import Grain, Ranges
from lakehouse.planning.watermarks import with_derived_watermark

_UNEVEN = 1.2


def first_slice(table: TableView, partitions: Ranges, limits: Limits) -> Ranges:
    """Returns the oldest of `partitions` that fit the limits of a slice, and always at least one."""
    # Partitions without rows cost nothing, so only the others count.
    starts = list(islice(table.grain.starts(table.occupied(partitions)), limits.slice_partitions + 1))
    ends = [*starts[1:], None][: limits.slice_partitions]

    def up_to(index: int) -> Ranges:
        return partitions & Ranges.between(None, ends[index])

    # With wide files, one partition alone may exceed the limit. Others that read the same files then add no cost.
    budget = max(limits.slice_bytes, table.bytes_for(up_to(0)))
    return up_to(bisect_right(range(len(ends)), budget, key=lambda index: table.bytes_for(up_to(index))) - 1)


def slices(table: TableView, partitions: Ranges, limits: Limits) -> Iterator[Ranges]:
    while partitions:
        yield (slice_ := first_slice(table, partitions, limits))
        partitions -= slice_


def to_go(progress: Progress, grain: Grain | None) -> str:
    """Says how much of a table is pending."""
    if grain is None:
        return f"{BUCKETS - progress.buckets} of {BUCKETS} buckets of keys to go"
    count = grain.partitions_in(progress.pending)
    return f"{count:,} partition{'s' * (count != 1)} to go"


def even_stretches(table: TableView, slice_: Ranges, count: int) -> list[Ranges]:
    """Cuts a slice into `count` runs of whole partitions that each read about as much. Gives none if there are none."""
    starts, share = table.grain.starts(table.occupied(slice_)), table.bytes_for(slice_) / count
    before = {start: table.bytes_for(slice_ & Ranges.between(None, start)) for start in starts}

    def nearest(size: float) -> datetime:
        return min(before, key=lambda start: abs(before[start] - size))

    cuts = sorted({nearest(number * share) for number in range(1, count)}) if before else []
    stretches = [slice_ & Ranges.between(start, end) for start, end in pairwise([None, *cuts, None])]
    # A file that spans several counts for each.
    is_even = len(stretches) == count and all(table.bytes_for(each) <= _UNEVEN * share for each in stretches)
    return stretches if is_even else []


def after_rebuild(
    table: TableView, slice_: Ranges, lookups: Mapping[str, int | None], interim: Sequence[Interim] = ()
) -> Progress | None:
    """Returns the record to commit on top of the `interim` commits (oldest first), or None if nothing is left.

    Only its `changed` partitions are to be written. The rows that others have appended there stay.
    """
    records = [commit.record for commit in interim if commit.record]
    cancelled = Ranges.union(table.progress.pending - record.pending for record in records)
    if not (written := slice_ - Ranges.union(commit.replaced for commit in interim) - cancelled):
        return None
    cleared = written - Ranges.union(record.marked for record in records)
    fresh = cleared - Ranges.union(record.changed for record in records if record.lookups != lookups)
    progress = [table.progress, *records][-1].next("rebuild").with_lookups(lookups, table.grain).clear(cleared)
    return with_derived_watermark(replace(progress, changed=written, stale=progress.stale - fresh), table.inputs)
