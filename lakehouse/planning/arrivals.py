"""Plans ingestion: which landed files are new, and which of them go in the next batch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lakehouse.planning.inputs import Limits


class Landed(NamedTuple):
    """A file in a landing folder. Sorting gives the order of ingestion."""

    modified_ns: int
    name: str
    size: int


@dataclass(frozen=True, slots=True)
class LedgerEntry:
    name: str
    size: int
    modified_ns: int
    ordinal: int
    refused_under: str | None = None


@dataclass(frozen=True)
class Arrivals:
    new: Sequence[Landed] = ()
    altered: Sequence[str] = ()
    """Files that have changed since they were read. Reading them again would double their rows."""


def compare(listing: Iterable[Landed], ledger: Mapping[str, LedgerEntry], settings: str) -> Arrivals:
    """A file is known by its name, so an old modification time cannot hide it."""
    new, altered = [], []
    for file in listing:
        entry = ledger.get(file.name)
        if entry is None:
            new.append(file)
            continue
        same = (entry.size, entry.modified_ns) == (file.size, file.modified_ns)
        if entry.refused_under is not None or entry.size == 0:
            # No row came from it, so another try cannot double any.
            if not same or entry.refused_under not in (None, settings):
                new.append(file)
        elif not same:
            altered.append(file.name)
    return Arrivals(sorted(new), sorted(altered))


def next_batch(new: Sequence[Landed], backlog_end: int | None, limits: Limits) -> tuple[Sequence[Landed], int | None]:
    """The files to read, at least one, and the end of the backlog if they do not reach it.

    The end is fixed when a backlog is first seen, so that steady arrivals cannot put it off for ever.
    """
    count = size = 0
    for file in new[: limits.ingest_files]:
        size += file.size
        if count and size > limits.ingest_bytes:
            break
        count += 1
    if count == len(new):
        return new, None
    end = new[-1].modified_ns if backlog_end is None else backlog_end
    return new[:count], end if new[count].modified_ns <= end else None
