"""`lh.Files`: a folder in which files land. It is only ever read."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import partial
from time import monotonic
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F

from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.planning.arrivals import Arrival, Landed, Ledger, differs, next_batch, require_told_apart
from lakehouse.planning.entries import LedgerEntry
from lakehouse.planning.inputs import Limits
from lakehouse.planning.revisions import Revisions, compare
from lakehouse.planning.times import Duration, parse_duration
from lakehouse.readers.files.contents import Checksums, FolderContents
from lakehouse.readers.files.file_span import FileSpan
from lakehouse.readers.files.folder import Folder, is_data
from lakehouse.readers.files.unfinished import PATIENCE, time_to_wait
from lakehouse.readers.options import ReadOptions
from lakehouse.readers.reader import Reader, SourceState, Unread
from lakehouse.readers.text.names import FORMATS, PACKED, format_of
from lakehouse.spark.setup.jars import S3, Jar

# Beyond a few files that were read, they are searched for changes only so often that it costs this many a second.
_FEW_FILES, _FILES_A_SECOND = 200, 2000


class _Look(NamedTuple):
    folder: Folder
    ledger: Ledger
    without_rows: list[str]
    read: set[str]


class Files(Reader):
    """Files that land in a folder or below it, as JSON, CSV or Parquet. Each record is read once.

    Args:
        path: A folder under the landing folder, an absolute path, or a URI.
        format: "json", "csv" or "parquet". By default each file's ending tells.
        glob: Read only the files whose name, or path within the folder, matches.
        options: timeZone, timestampFormat, dateFormat, epochUnit, decimal, roundDecimals, nullValue, encoding;
            for CSV also sep, quote, escape, header, multiLine and dbtSeed; for Debezium decimalHandling and
            decimalScales.
        settle: Read a file only when it has not changed for this long. For writers that do not rename.
    """

    unit = "file"
    keeps_ledger = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        glob: str | None = None,
        options: Mapping[str, object] | None = None,
        *,
        settle: Duration = "0s",
    ) -> None:
        self.path = os.fspath(path)
        self.format = format.lower() if format else None
        self.glob = glob
        self.options = ReadOptions.parse(options or {}, "lh.Files")
        self.settle = parse_duration(settle, "settle")
        self._changing: set[str] = set()
        self._growing: set[str] = set()
        self._last_look: _Look | None = None
        self._last_folder: Folder | None = None
        self._last_found = Revisions([], [])
        self._checksums: Checksums = {}
        self._watched: set[str] = set()
        """The files that have changed since they were read. Every poll looks at these."""

        self._sweep_at = 0.0
        if self.format and self.format not in FORMATS:
            raise DeclarationError(f'lh.Files({self.path!r}) has format={format!r}. Give "json", "csv" or "parquet".')

    def __repr__(self) -> str:
        return f"Files({self.path!r})"

    @property
    def settings(self) -> object:
        return self.format, self.options

    @property
    def jars(self) -> Sequence[Jar]:
        return S3 if self.path.startswith(("s3://", "s3a://")) else ()

    def poll(self, source: SourceState, limits: Limits) -> FileSpan | None:
        ledger, look, folder = source.ledger, self._last_look, self.listed(source)
        if not (look and look.ledger is ledger and folder.repeats(look.folder)):
            require_told_apart(partial(self._unknown, folder, source), folder.uri, source.progress.cursor, ledger)
            look = self._last_look = self._look(folder, ledger)
        read = self._watched & look.read
        if monotonic() >= self._sweep_at:
            read = look.read
            self._sweep_at = monotonic() + len(read) / _FILES_A_SECOND if len(read) > _FEW_FILES else 0
        found = self._last_found = self._compare(folder, {*look.without_rows, *read}, source)
        grown = {arrival.file.name for arrival in found.arrivals if arrival.start and arrival.size}
        self._watched = self._watched | grown | {entry.name for entry in found.edited}
        new = [arrival for arrival in found.arrivals if not self._wait_for(folder, arrival, source)]
        if not new:
            return None
        span = FileSpan(folder, source, self.format, self._note_change, frozenset(self._growing), left=len(new))
        arrivals, backlog_end = next_batch(new, source.progress.backlog_end, limits)
        if found.is_rotating and backlog_end is None:  # A run goes on until a backlog has ended.
            backlog_end = arrivals[-1].file.modified_ns
        return span.taking(arrivals, backlog_end)

    def fault(self, table: str) -> LakehouseError | None:
        if not (edited := self._last_found.edited):
            return None
        names = ", ".join(map(_described, edited[:10])) + (f" and {len(edited) - 10:,} more" if edited[10:] else "")
        return LakehouseError(
            f"{table} has read files that have changed since, other than by appending records: {names}. Their rows "
            "stay as they were read, and other files go on. Restore or remove each. Land its new records under a new "
            f"name, or all of it after: lakehouse erase {table} --where \"_source_file = '<name>'\""
        )

    def unread(self, source: SourceState) -> Unread:
        folder = self.listed(source)
        look = self._look(folder, source.ledger)
        new, edited, _ = self._compare(folder, {*look.without_rows, *look.read}, source)
        waits = {arrival.file.name: wait for arrival in new if (wait := self._wait_for(folder, arrival, source))}
        waiting = [f"{name} is still being written, it seems" for name in waits]
        waiting += [f"permission to list {name} is denied" for name in folder.closed]
        misnamed = (name for name in self.wanted(folder.names) if not _is_text(name))
        waiting += [f"{name!a} has a name that is not UTF-8; rename it" for name in sorted(misnamed)]
        return Unread([entry.name for entry in edited], waiting, list(waits.values()))

    def listed(self, source: SourceState) -> Folder:
        folder = self._last_folder = Folder(self.path, source.storage, self._last_folder)
        return folder

    def lacks_numbers(self, source_file: Column) -> Column:
        by_name = source_file.rlike(r"(?i)\.(zip|[ct]sv(\.\w+)?)$")
        return F.lit(self.format in ("csv", "tsv")) if self.format else by_name

    def _look(self, folder: Folder, ledger: Ledger) -> _Look:
        names = folder.names.difference(ledger.entries) | (ledger.gave_no_rows & folder.names)
        read = folder.names - names
        read = set(self.wanted(read)) if self.glob else read
        return _Look(folder, ledger, list(filter(_is_text, self.wanted(names))), read)

    def _compare(self, folder: Folder, names: Iterable[str], source: SourceState) -> Revisions:
        files, contents = folder.describe(names), self._contents(folder, source)
        if folder.is_bucket:
            files = [_as_entered(file, source.ledger) for file in files]
        found = compare(files, source.ledger, source.settings, contents)
        self._checksums = contents.checksums
        return found

    def _contents(self, folder: Folder, source: SourceState) -> FolderContents:
        return FolderContents(folder, partial(format_of, declared=self.format), source.now, self._checksums)

    def _unknown(self, folder: Folder, source: SourceState) -> list[Landed]:
        """The files, but for those that have only grown since they were read."""
        contents, entries = self._contents(folder, source), source.ledger.entries
        files = folder.describe(filter(_is_text, self.wanted(folder.names)))
        changed = (file for file in files if file.name in entries and differs(file, entries[file.name]))
        return list(set(files) - {file for file in changed if contents.goes_on_from(file, entries[file.name])})

    def _note_change(self, then: Landed, now: Landed | None) -> None:
        is_text = format_of(then.name, self.format) in ("json", "csv") and not PACKED.search(then.name)
        has_grown = is_text and now and now.size > then.size and then.name not in self._growing
        (self._growing if has_grown else self._changing).add(then.name)

    def _wait_for(self, folder: Folder, arrival: Arrival, source: SourceState) -> timedelta:
        """Returns how much longer the file must stay unchanged before it is read."""
        file, format_ = arrival.file, format_of(arrival.file.name, self.format)
        if arrival.start and not arrival.size:
            return timedelta(0)
        age = timedelta(seconds=abs(source.now.timestamp() - file.modified_ns / 1e9))
        waits = [age, self.settle, PATIENCE * (file.name in self._changing and not arrival.start)]
        if age < PATIENCE and not folder.is_bucket and not source.is_final and format_ in ("json", "csv"):
            with suppress(OSError):  # reading it will say why
                waits.append(time_to_wait(folder.file(file), is_csv=format_ == "csv"))
        return max(waits) - age

    def wanted(self, names: Iterable[str]) -> Iterable[str]:
        glob = self.glob or "*"
        return (n for n in names if is_data(n) and (fnmatchcase(n, glob) or fnmatchcase(n.rpartition("/")[2], glob)))


def _is_text(name: str) -> bool:
    return name.isascii() or name.encode(errors="replace").decode() == name


def _as_entered(file: Landed, ledger: Ledger) -> Landed:
    """A bucket's listing may be older than the ledger, and its times may be finer or coarser."""
    if entry := ledger.entries.get(file.name):
        listed, entered = file.modified_ns // 10**9, entry.modified_ns // 10**9
        if listed < entered or (listed, file.size) == (entered, entry.size):
            return Landed(entry.modified_ns, file.name, entry.size)
    return file


def _described(entry: LedgerEntry) -> str:
    name = entry.name if entry.name.isprintable() else ascii(entry.name)
    if entry.checksum is None:
        return f"{name} (its first {entry.taken} bytes were read, without a checksum to show what has changed)"
    return name
