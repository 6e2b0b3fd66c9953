"""Indexes: what a join stores of its window, so that a live batch reads little more than the rows of its keys.

They are a cache, like summaries. A time that is not indexed is read from the input.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from lakehouse.planning.inputs import FileStats, InputView, Limits, extent
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import NOTHING, Grain, Ranges
from lakehouse.planning.times import EARLIEST, shift

# A scan of the window costs about as much as looking up a fiftieth of its rows.
_WINDOW_OVER_BATCH = 50
# How much must be due for it to be done in a pause, and even though a batch must wait. Rows to index count in
# multiples of `summary_rows`, and rows to merge in multiples of the buckets.
_IN_A_PAUSE, _BEFORE_A_BATCH = 4, 20


def indexed_times(files: Iterable[FileStats], grain: Grain) -> Ranges:
    """Each partition is indexed from its start on, and a marker row says how far."""
    return extent(files).map(lambda r: (grain.floor(r.start), r.end))


def spent(view: InputView, progress: Progress, grain: Grain) -> Ranges:
    """The partitions that the window has left. The last of them is kept, for late rows."""
    start = view.reach.needed(Ranges.between(progress.watermark, None)).start
    return Ranges.between(None, shift(grain.floor(start), -grain.length))


def to_merge(files: Iterable[FileStats], buckets: int, grain: Grain, *, is_waited_for: bool) -> Ranges:
    """A partition whose hash table has so many rows for each of its `buckets` that they slow every batch."""
    rows: Counter[datetime] = Counter()
    for file in files:
        rows[grain.floor(file.range.start)] += file.rows
    limit = buckets * (_BEFORE_A_BATCH if is_waited_for else _IN_A_PAUSE)
    return Ranges((start, start + grain.length) for start, count in rows.most_common(1) if count > limit)


def to_index(
    view: InputView, progress: Progress, indexed: Ranges, grain: Grain, limits: Limits, new_rows: int | None
) -> Ranges:
    """The times to index next. `new_rows` are those of the live batch that waits, if one does.

    An index is begun only for a small batch, so that a table that is built once, or in large steps, has none.
    """
    if progress.watermark is None or (new_rows is None and not indexed):
        return NOTHING
    window = grain.cover(view.reach.needed(Ranges.between(progress.watermark, None)))
    window &= Ranges.between(None, view.position.watermark or EARLIEST) - grain.cover(view.position.pending)
    missing = (window & grain.cover(extent(view.files(window)))) - indexed
    if not missing or view.rows_in(missing) < limits.summary_rows * (_BEFORE_A_BATCH if new_rows else _IN_A_PAUSE):
        return NOTHING
    if new_rows and new_rows * _WINDOW_OVER_BATCH > view.rows_in(window):
        return NOTHING
    return missing & Ranges.between(None, _end_of_step(view, missing, grain, limits))


def _end_of_step(view: InputView, missing: Ranges, grain: Grain, limits: Limits) -> datetime:
    """Takes whole partitions until they fill a slice."""
    size = 0
    for count, start in enumerate(grain.starts(missing), 1):
        end = start + grain.length
        size += sum(file.size for file in view.files(missing & Ranges.between(start, end)))
        if size >= limits.slice_bytes or count == limits.slice_partitions:
            return end
    return missing.end
