"""Plans the rebuild of a keyed table, which goes in slices of the buckets that its keys hash to."""

from dataclasses import replace

from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import ALL_TIME

# Each slice scans all the input for its keys, so there are only a few.
BUCKETS = 16
ALL_BUCKETS = range(BUCKETS)


def next_buckets(done: int, input_bytes: int, slice_bytes: int) -> range:
    """The buckets of the next slice: as many as hold `slice_bytes` of the input, and at least one."""
    count = BUCKETS if input_bytes <= slice_bytes else max(1, BUCKETS * slice_bytes // input_bytes)
    return range(done, min(BUCKETS, done + count))


def after_buckets(progress: Progress, buckets: range) -> Progress:
    return (
        replace(progress.clear(ALL_TIME), buckets=0)
        if buckets.stop == BUCKETS
        else replace(progress, buckets=buckets.stop)
    )
