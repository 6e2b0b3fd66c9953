"""Compares a folder's files with its ledger: which are new, which have grown or moved, and which were edited."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple, Protocol

from lakehouse.planning.arrivals import Arrival, Landed, Ledger, differs
from lakehouse.planning.entries import LedgerEntry

# A file that has both moved and grown is looked for among this many of the last that were read.
_RECENT = 1000


class Contents(Protocol):
    moves_keep_times: bool

    def has_left(self, entry: LedgerEntry) -> bool:
        """Whether its name has no file, or another. As of now, since a listing may show a file under both its names."""

    def is_taken(self, name: str) -> bool:
        """Whether a file has this name now."""

    def checksum(self, file: Landed, size: int) -> int | None:
        """That of its first bytes, or None if it cannot be read."""

    def goes_on_from(self, file: Landed, entry: LedgerEntry) -> bool:
        """Whether the file has the bytes that were read under this entry, and after them at most more records."""

    def needs_checksum(self, file: Landed) -> bool:
        """Whether a file that was read without a checksum is worth taking one of."""


class Revisions(NamedTuple):
    arrivals: list[Arrival]
    """In the order of ingestion."""

    edited: list[LedgerEntry]
    is_rotating: bool = False
    """Whether more files will turn out to be new once these arrivals are entered."""


def compare(files: Iterable[Landed], ledger: Ledger, settings: str, contents: Contents) -> Revisions:
    """Files are known by name, so an old modification time cannot hide one."""
    new, arrivals, edited = [], [], []
    for file in files:
        entry = ledger.entries.get(file.name)
        is_due = entry is None or differs(file, entry) or entry.refused_under not in (None, settings)
        if entry is None or not entry.taken:
            new += [file] if is_due else []
        elif differs(file, entry) and not contents.goes_on_from(file, entry):
            edited.append(entry)
        elif is_due or (entry.checksum is None and contents.needs_checksum(file)):
            arrivals.append(Arrival(file, entry.taken, entry.checksum))
    if new:
        former = _Former(ledger, new, contents)
        arrivals += [former.arrival(file) for file in sorted(new)]
    # After a rotation other files have the names of those that moved. They can be told once the moves are entered.
    is_rotating = any(arrival.vacates and contents.is_taken(arrival.vacates) for arrival in arrivals)
    arrivals.sort(key=lambda arrival: arrival.file)
    return Revisions(arrivals, [] if is_rotating else sorted(edited), is_rotating)


class _Former:
    """Finds the entry under which a file was read before it moved.

    Equal bytes alone do not prove a move, since the same records may land twice. So the entry's own file must be gone,
    and the new one must have its modification time, or else a name that starts like its name.
    """

    def __init__(self, ledger: Ledger, new: Sequence[Landed], contents: Contents) -> None:
        self._contents = contents
        self._claimed: set[str] = set()
        self._by_time: dict[tuple[int, int], defaultdict[int | None, list[LedgerEntry]]] = {}
        """By size and time, and then by checksum."""

        self._by_stem: dict[str, LedgerEntry] = {}
        times = {(file.size, file.modified_ns) for file in new if contents.moves_keep_times}
        kept_by_a_move = attrgetter("modified_ns" if contents.moves_keep_times else "size")
        marks, recent = set(map(kept_by_a_move, new)), ledger.last_ordinal - _RECENT
        likely = [each for each in ledger.entries.values() if kept_by_a_move(each) in marks or each.ordinal > recent]
        for entry in sorted((entry for entry in likely if entry.taken), key=lambda entry: entry.ordinal):
            if (time := (entry.size, entry.modified_ns)) in times and contents.has_left(entry):
                self._by_time.setdefault(time, defaultdict(list))[entry.checksum].append(entry)
            self._by_stem[_label(entry.name).rpartition(".")[0] or _label(entry.name)] = entry

    def arrival(self, file: Landed) -> Arrival:
        for entry in self._candidates(file):
            is_free = entry.name not in self._claimed and self._contents.has_left(entry)
            if is_free and (_is_surely(file, entry) or self._contents.goes_on_from(file, entry)):
                self._claimed.add(entry.name)
                return Arrival(file, entry.taken, entry.checksum, entry.name)
        return Arrival(file)

    def _candidates(self, file: Landed) -> Iterator[LedgerEntry]:
        if alike := self._by_time.get((file.size, file.modified_ns)):
            yield from alike[self._contents.checksum(file, file.size)]
            yield from alike[None]
        label = _label(file.name)
        for end in re.finditer(r"[._ -]|$", label):
            entry = self._by_stem.get(label[: end.start()])
            if entry and (file.size > entry.taken or not self._contents.moves_keep_times):
                yield entry


def _is_surely(file: Landed, entry: LedgerEntry) -> bool:
    """Without a checksum, a size and a time must do. A time in whole seconds tells too little without the name."""
    is_telling = file.modified_ns % 10**9 != 0 or _label(file.name) == _label(entry.name)
    return entry.checksum is None and not differs(file, entry) and is_telling


def _label(name: str) -> str:
    """A file's path without those folders that give no column a value."""
    *folders, last = name.split("/")
    return "/".join([*(folder for folder in folders if "=" in folder), last])
