"""Plans ingestion: what the ledger says of landed files, and which of them go in the next batch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from lakehouse.errors import LakehouseError
from lakehouse.planning.entries import LedgerEntry
from lakehouse.planning.inputs import Limits


class Landed(NamedTuple):
    """A file in a landing folder. Sorting gives the order of ingestion."""

    modified_ns: int
    name: str
    size: int


class Arrival(NamedTuple):
    """A file to read from `start` on. If that is its end, it only gets a new entry in the ledger."""

    file: Landed
    start: int = 0
    checksum: int | None = 0
    """That of the bytes before `start`."""

    vacates: str | None = None
    """The name that it had before it moved."""

    @property
    def size(self) -> int:
        return self.file.size - self.start


@dataclass(frozen=True)
class Ledger:
    entries: dict[str, LedgerEntry] = field(default_factory=dict)
    """The newest entry for each file name."""

    gave_no_rows: frozenset[str] = frozenset()
    """The files that were empty or refused when they were last tried."""

    last_ordinal: int = 0

    def with_entries(self, added: Iterable[LedgerEntry]) -> "Ledger":
        """`added` are newer than the entries so far, and in order."""
        newest = {entry.name: entry for entry in added}
        without_rows = {name for name, entry in newest.items() if entry.refused_under is not None or not entry.size}
        last = max((entry.ordinal for entry in newest.values()), default=self.last_ordinal)
        return Ledger(self.entries | newest, self.gave_no_rows.difference(newest) | without_rows, last)

    def retrying_refused(self, before_ordinal: int) -> "Ledger":
        """Returns a ledger in which the files refused before `before_ordinal` are due for another try."""
        old = (entry for name in self.gave_no_rows if (entry := self.entries[name]).ordinal < before_ordinal)
        retried = {entry.name: entry._replace(refused_under="") for entry in old if entry.refused_under}
        return replace(self, entries={**self.entries, **retried})


def with_folder(cursor: Mapping[str, Any], folder: str) -> Mapping[str, Any]:
    """Records the folder in the cursor. After a change it also keeps the former folder and its count of files."""
    former = cursor.get("folder", folder)
    return {**cursor, "folder": folder} | ({} if former == folder else {"former": [former, cursor["ordinal"]]})


def require_told_apart(
    files: Callable[[], Iterable[Landed]], folder: str, cursor: Mapping[str, Any], ledger: Ledger
) -> None:
    """Raises if a change of folder could read a file twice or skip one, as the ledger holds relative paths."""
    former, count = with_folder(cursor, folder).get("former", (None, 0))
    is_unknown = "folder" not in cursor  # as in a record of an early release
    if not (ledger.entries and (former or is_unknown)):
        return
    earlier: defaultdict[str, list[LedgerEntry]] = defaultdict(list)
    for entry in ledger.entries.values():
        if entry.taken and (is_unknown or entry.ordinal < count):
            for start in (0, *(index + 1 for index, character in enumerate(entry.name) if character == "/")):
                earlier[entry.name[start:]].append(entry)
    is_nested = bool(former) and (folder.startswith(f"{former}/") or former.startswith(f"{folder}/"))
    change = f"It read {former or 'another folder'} before, and now reads {folder}."
    for file in sorted(files()):
        if known := ledger.entries.get(file.name):
            if former and known in earlier.get(file.name, ()) and differs(file, known):
                raise LakehouseError(
                    f"{change} {file.name} has the name of a file that it has read, but another size or time. "
                    "Nothing was changed. Remove such files if they are copies, rename them if they are new, "
                    "or restore the path."
                )
            continue
        tails = (file.name.split("/", depth)[-1] for depth in range(1, file.name.count("/") + 1))
        for entry in (
            *earlier.get(file.name, ()),
            *(e for tail in tails for e in earlier.get(tail, ()) if e.name == tail),
        ):
            if not differs(file, entry) or (former and (is_nested or file.size == entry.size)):
                raise LakehouseError(
                    f"{change} {file.name} seems to be the file that it has read as {entry.name}. Nothing was changed. "
                    "Remove the files that were read, or restore the path and narrow it with glob=."
                )


def differs(file: Landed, entry: LedgerEntry) -> bool:
    return (entry.size, entry.modified_ns) != (file.size, file.modified_ns)


def next_batch(new: Sequence[Arrival], backlog_end: int | None, limits: Limits) -> tuple[Sequence[Arrival], int | None]:
    """Returns the next files to read (at least one), and the end of the backlog if they do not reach it.

    The end is fixed when a backlog is first seen, so that steady arrivals cannot put it off for ever.
    """
    count = size = 0
    for arrival in new[: limits.ingest_files]:
        size += arrival.size
        if count and size > limits.ingest_bytes:
            break
        count += 1
    if count == len(new):
        return new, None
    end = new[-1].file.modified_ns if backlog_end is None else backlog_end
    return new[:count], end if new[count].file.modified_ns <= end else None
