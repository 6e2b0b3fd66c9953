"""Finds the files that are a whole table, and tells whether they are ready to be read."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from lakehouse.errors import LakehouseError
from lakehouse.planning.arrivals import Arrival, Landed
from lakehouse.readers.files.file_span import FileSpan
from lakehouse.readers.files.folder import Folder, is_unfinished
from lakehouse.readers.files.reader import Files
from lakehouse.readers.files.unfinished import DOUBT, PATIENCE, time_to_wait
from lakehouse.readers.reader import SourceState
from lakehouse.readers.text.names import format_of

_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?:[T_ -]?(\d\d)[-_.:]?(\d\d)(?:[-_.:]?(\d\d))?)?")


@dataclass(frozen=True)
class Dump:
    reader: Files
    folder: Folder
    name: str
    """The file or subfolder, or nothing for the whole folder."""

    files: Sequence[Landed]
    later: int = 0
    """How many dumps come after it."""

    @property
    def date(self) -> datetime | None:
        """The date in its name, in UTC."""
        if found := _DATE.search(self.name):
            with suppress(ValueError):
                year, month, day, hour, minute, second = map(int, found.groups("0"))
                return datetime(year, month, day, hour, minute, second, tzinfo=UTC)
        return None

    @property
    def shown(self) -> str:
        return self.name or self.reader.path

    @property
    def is_parquet(self) -> bool:
        return all(format_of(file.name, self.reader.format) == "parquet" for file in self.files)

    def follows(self, name: str) -> bool:
        return _with_numbers(self.name) > _with_numbers(name)

    def span(self, source: SourceState) -> FileSpan:
        span = FileSpan(self.folder, source, self.reader.format, lambda *_: None, left=len(self.files))
        return span.taking([Arrival(file) for file in self.files], None)

    def time_to_wait(self, now: datetime, *, is_final: bool) -> timedelta:
        """How much longer it must stay unchanged. Raises if it has done so, and still is not whole."""
        if not self.files:
            return timedelta(0)
        age = timedelta(seconds=abs(now.timestamp() - max(file.modified_ns for file in self.files) / 1e9))
        waits = {file.name: self._doubt_about(file) for file in self.files}
        if faults := self._signs_of_writing([name for name, wait in waits.items() if wait == PATIENCE]):
            if is_final or age >= PATIENCE:
                raise LakehouseError(faults[0])
            return PATIENCE - age
        is_in_parts = any("/" in file.name for file in self.files) and bool(self.name)
        may_lack_parts = is_in_parts and f"{self.name}/_SUCCESS" not in self.folder.names
        doubts = [] if is_final else [*waits.values(), DOUBT * may_lack_parts]
        return max([age, self.reader.settle, *doubts]) - age

    def _signs_of_writing(self, cut: Sequence[str]) -> list[str]:
        signs = [f"{name} seems to be cut off. If it is whole, end it with a line break." for name in cut]
        own = (name for name in self.folder.names if self.name and name.startswith(f"{self.name}/"))
        return signs + [f"{name} is an unfinished file. Finish or remove it." for name in own if is_unfinished(name)]

    def _doubt_about(self, file: Landed) -> timedelta:
        if not file.size:  # An editor empties a file before it writes it, but Spark also leaves empty parts.
            return DOUBT
        if (format_ := format_of(file.name, self.reader.format)) in ("json", "csv"):
            with suppress(OSError):  # Reading it will say why.
                return time_to_wait(self.folder.file(file), is_csv=format_ == "csv")
        return timedelta(0)


def whole_folder(reader: Files, source: SourceState) -> Dump:
    folder, names = _listed(reader, source)
    return Dump(reader, folder, "", _described(folder, names))


def newest_dump(reader: Files, source: SourceState, applied: str, *, goes_on: bool = True) -> Dump | None:
    """The first dump whose name sorts after `applied`, or else the last. Unless it `goes_on`, `applied` itself."""
    folder, names = _listed(reader, source)
    dumps: defaultdict[str, list[str]] = defaultdict(list)
    for name in names:
        dumps[name.partition("/")[0]].append(name)
    in_order = sorted(dumps, key=_with_numbers)
    coming = [name for name in in_order if _with_numbers(name) > _with_numbers(applied)] or in_order[-1:]
    if not goes_on:
        coming = [applied] if applied in dumps else []
    return Dump(reader, folder, coming[0], _described(folder, dumps[coming[0]]), len(coming) - 1) if coming else None


def _with_numbers(name: str) -> tuple[str, str]:
    """Sorts dump-9 before dump-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), name), name


def _listed(reader: Files, source: SourceState) -> tuple[Folder, list[str]]:
    """Raises if a file may be missing from the list, since its rows would count as deleted."""
    folder = reader.listed(source)
    if not folder.exists:
        raise LakehouseError(f"{folder.uri} does not exist. Create or mount it, or correct the path.")
    names = list(reader.wanted(folder.names))
    if folder.closed:
        raise LakehouseError(f"Permission to list {folder.closed[0]} is denied.")
    for name in names:
        if name.encode(errors="replace").decode() != name:
            raise LakehouseError(f"{name!a} has a name that is not UTF-8. Rename it.")
    return folder, names


def _described(folder: Folder, names: Sequence[str]) -> list[Landed]:
    return sorted(folder.describe(names), key=lambda file: file.name)
