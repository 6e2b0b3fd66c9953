"""Plans a rebuild: the next slice of pending ranges, and the record that follows it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from lakehouse.planning.advance import TableView
from lakehouse.planning.inputs import Limits
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.watermarks import with_derived_watermark


def next_slice(table: TableView, limits: Limits, within: Ranges) -> Ranges:
    """The oldest pending partitions whose inputs are clean, up to the limits and at least one."""
    ready = (table.progress.pending - table.blocked) & table.grain.cover(within)
    if not ready:
        return NOTHING
    # Partitions without rows cost nothing, so only the others count.
    starts = list(islice(table.grain.starts(table.occupied(ready)), limits.slice_partitions + 1))
    choices = [ready & Ranges.between(None, start) for start in starts[1:]]
    if len(starts) <= limits.slice_partitions:
        choices.append(ready)

    low, high = 0, len(choices) - 1
    while low < high:
        middle = (low + high + 1) // 2
        if sum(view.bytes_for(choices[middle]) for view in table.inputs) <= limits.slice_bytes:
            low = middle
        else:
            high = middle - 1
    return choices[low]


def after_rebuild(table: TableView, slice_: Ranges, since: Sequence[Progress] = ()) -> Progress:
    """`since` holds the records, oldest first, that others committed while the slice was computed."""
    head = since[-1] if since else table.progress
    cleared = slice_ - Ranges.union(record.marked for record in since)
    progress = replace(
        head.next("rebuild"),
        changed=slice_,
        pending=head.pending - cleared,
        unbuilt=head.unbuilt - cleared,
        stale=head.stale - cleared,
    )
    return with_derived_watermark(progress, table.inputs)
