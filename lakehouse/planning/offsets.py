"""Plans the reading of a partitioned log: what is gone from it, and which offsets go in the next batch."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from lakehouse.errors import LakehouseError
from lakehouse.planning.times import parse_instant

Offsets = Mapping[int, int]
"""For each partition, the offset of the next message."""

SAME_OFFSETS = "same offsets"


class Log(NamedTuple):
    """A topic as it is now."""

    id: str
    earliest: Offsets
    ends: Offsets


def parse_place(given: datetime | str, what: str, *words: str) -> datetime | str:
    """Parses a position in a log, which is one of `words` or else a time."""
    choices = " or ".join(f'"{word}"' for word in words)
    return given if given in words else parse_instant(given, f"{what}, if not {choices},")


def gaps(topic: str, known_id: str, read: Offsets, log: Log) -> tuple[Offsets, dict[str, str]]:
    """Returns the nearest offsets that the log still has, and the reason for each range that this skips."""
    if known_id != log.id:
        return log.earliest, {topic: "the topic was deleted and created again, and what was unread in it is gone"}
    start, skipped = {}, {}
    for partition, end in log.ends.items():
        offset, earliest = read.get(partition, 0), log.earliest[partition]
        start[partition] = min(max(offset, earliest), end)
        if offset < earliest:
            skipped[f"{topic}-{partition}@{offset}..{earliest - 1}"] = (
                "Kafka deleted these offsets before they were read"
            )
        elif offset > end:
            skipped[f"{topic}-{partition}@{end}..{offset - 1}"] = (
                "Kafka has lost these offsets, and will use them again"
            )
    return start, skipped


def unread_gaps(skipped: Mapping[str, str]) -> LakehouseError:
    what = "; ".join(f"{origin}: {reason}" for origin, reason in list(skipped.items())[:5])
    return LakehouseError(
        f"{what}. Nothing was changed. To go on without those messages, pass skip_gaps=True to lh.Kafka."
    )


def possible_copies(topic: str, log: Log) -> LakehouseError:
    """Returns the error for a topic with a new id but old messages, as after a mirror, restore or migration."""
    return LakehouseError(
        f"{topic} has a new id, as if it were deleted and created again, but it holds messages from before it was "
        f'last read. Nothing was changed. If it has kept them, pass resume={{"{log.id}": "{SAME_OFFSETS}"}} to '
        'lh.Kafka. If they are all new, give "earliest" there, or else the time from which they are.'
    )


def next_offsets(start: Offsets, ends: Offsets, until: Offsets | None, limit: int) -> tuple[Offsets, Offsets | None]:
    """Returns the offsets at which the batch stops, and the end of the backlog if it does not reach it.

    Each partition gets its share of `limit`, so that they stay about level in time.
    """
    goal = {p: min(max(until.get(p, 0), start[p]), ends[p]) for p in start} if until else ends
    behind = sum(goal[p] - start[p] for p in start)
    if behind <= limit:
        return goal, None
    stop = {p: start[p] + -(-(goal[p] - start[p]) * limit // behind) for p in start}
    return stop, None if stop == goal else goal
