"""Plans ingestion: which landed files are new, and which of them go in the next batch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
    block: int
    refused_under: str | None = None


@dataclass(frozen=True)
class Ledger:
    entries: Mapping[str, LedgerEntry] = field(default_factory=dict)
    """The newest for each file name."""

    fruitless: frozenset[str] = frozenset()
    """The files that were empty or refused. No row came from them, so another try cannot double any."""

    def with_entries(self, added: Iterable[LedgerEntry]) -> "Ledger":
        entries, fruitless = dict(self.entries), set(self.fruitless)
        for entry in added:
            if entry.name not in entries or entries[entry.name].ordinal < entry.ordinal:
                entries[entry.name] = entry
                (fruitless.add if entry.refused_under is not None or not entry.size else fruitless.discard)(entry.name)
        return Ledger(entries, frozenset(fruitless))

    def forgiving(self, before_ordinal: int) -> "Ledger":
        """As if the files that were refused until then had been refused under other settings."""
        old = (entry for name in self.fruitless if (entry := self.entries[name]).ordinal < before_ordinal)
        forgiven = {entry.name: replace(entry, refused_under="") for entry in old if entry.refused_under}
        return Ledger({**self.entries, **forgiven}, self.fruitless)


def unread(files: Iterable[Landed], ledger: Ledger, settings: str) -> list[Landed]:
    """In the order of ingestion. A file is known by its name, so an old modification time cannot hide it."""

    def is_unread(file: Landed) -> bool:
        if (entry := ledger.entries.get(file.name)) is None:
            return True
        return file.name in ledger.fruitless and (differs(file, entry) or entry.refused_under not in (None, settings))

    return sorted(filter(is_unread, files))


def altered(files: Iterable[Landed], ledger: Ledger) -> list[str]:
    """Those that have changed since their rows were read."""
    read = (file for file in files if file.name in ledger.entries and file.name not in ledger.fruitless)
    return sorted(file.name for file in read if differs(file, ledger.entries[file.name]))


def differs(file: Landed, entry: LedgerEntry) -> bool:
    return (entry.size, entry.modified_ns) != (file.size, file.modified_ns)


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
