"""Keeps track of which logic wrote each range of a table."""

from collections.abc import Callable
from dataclasses import replace

from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import NOTHING, Ranges

# Every snapshot carries these. Beyond so many, the nearest ranges are merged, and so are the oldest fingerprints.
_MAX_RANGES, _MAX_FINGERPRINTS = 16, 4
_SEVERAL = "several"


def with_author(
    progress: Progress,
    logic: str,
    computed: Ranges,
    occupied: Callable[[Ranges], Ranges],
    replaced: Ranges = NOTHING,
) -> Progress:
    """Notes that the fingerprint `logic` has computed some ranges. In those `replaced`, no other's rows are left.

    `occupied` narrows ranges to where the table has rows, or should have.
    """
    # What a release without fingerprints wrote counts as written by the first logic that is noted.
    authors = dict(progress.authors) if progress.logic else {logic: occupied(progress.kept)}
    own = authors.pop(logic, NOTHING) | computed
    if replaced:
        authors = {other: left for other, ranges in authors.items() if (left := occupied(ranges - replaced))}
    if len(authors) >= _MAX_FINGERPRINTS:
        oldest = [authors.pop(other) for other in list(authors)[:2]]
        authors = {_SEVERAL: Ranges.union(oldest), **authors}
    authors = {other: ranges.at_most(_MAX_RANGES) for other, ranges in authors.items()}
    own = own.at_most(_MAX_RANGES if authors else 1)
    return replace(progress, logic=logic, authors=authors | ({logic: own} if own else {}))


def by_other_logic(progress: Progress, logic: str) -> Ranges:
    """The ranges that other logic wrote, and that a backfill could update but none is about to."""
    others = Ranges.union(ranges for author, ranges in progress.authors.items() if author != logic)
    return (others & progress.kept) - progress.pending
