"""`lh.Files`: a folder in which files land. It is only ever read."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F

from lakehouse.errors import DeclarationError
from lakehouse.planning.arrivals import Landed, Ledger, altered, next_batch, require_told_apart, unread
from lakehouse.planning.inputs import Limits
from lakehouse.planning.times import Duration, parse_duration
from lakehouse.readers.file_span import FileSpan
from lakehouse.readers.folder import Folder, is_data
from lakehouse.readers.options import ReadOptions
from lakehouse.readers.reader import Reader, SourceState, Unread
from lakehouse.readers.text.names import FORMATS, format_of
from lakehouse.readers.unfinished import PATIENCE, time_to_wait
from lakehouse.spark.jars import S3, Jar


class _Look(NamedTuple):
    folder: Folder
    ledger: Ledger
    without_rows: list[str]


class Files(Reader):
    """Files that land in a folder or below it, as JSON, CSV or Parquet. Each is read once.

    Args:
        path: A folder under the landing folder, an absolute path, or a URI.
        format: "json", "csv" or "parquet". By default each file's ending tells.
        glob: Read only the files whose name, or path within the folder, matches.
        options: timeZone, timestampFormat, dateFormat, epochUnit, decimal, nullValue, encoding; for CSV also
            sep, quote, escape, header and multiLine.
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
        self._last_look: _Look | None = None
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
        ledger, look = source.ledger, self._last_look
        folder = Folder(self.path, source.storage, look.folder if look else None)
        if not (look and look.ledger is ledger and folder.repeats(look.folder)):
            require_told_apart(partial(self._described, folder), folder.uri, source.progress.cursor, ledger)
            look = self._last_look = _Look(folder, ledger, self._without_rows(folder, ledger))
        found = unread(folder.describe(look.without_rows), ledger, source.settings)
        new = [file for file in found if not self._wait_for(folder, file, source)]
        if not new:
            return None
        span = FileSpan(folder, source, self.format, self._changing.update, left=len(new))
        return span.taking(*next_batch(new, source.progress.backlog_end, limits))

    def unread(self, source: SourceState) -> Unread:
        folder = Folder(self.path, source.storage, self._last_look.folder if self._last_look else None)
        new = unread(folder.describe(self._without_rows(folder, source.ledger)), source.ledger, source.settings)
        waits = {f.name: wait for f in new if (wait := self._wait_for(folder, f, source))}
        waiting = [f"{name} is still being written, it seems" for name in waits]
        waiting += [f"permission to list {name} is denied" for name in folder.closed]
        misnamed = (name for name in self._wanted(folder.names) if not _is_text(name))
        waiting += [f"{name!a} has a name that is not UTF-8; rename it" for name in sorted(misnamed)]
        read = folder.describe(folder.names & source.ledger.entries.keys())
        return Unread(altered(read, source.ledger), waiting, list(waits.values()))

    def lacks_numbers(self, source_file: Column) -> Column:
        by_name = source_file.rlike(r"(?i)\.(zip|[ct]sv(\.\w+)?)$")
        return F.lit(self.format in ("csv", "tsv")) if self.format else by_name

    def _without_rows(self, folder: Folder, ledger: Ledger) -> list[str]:
        """The files that have given no row so far. Only these need their sizes, however many have been read."""
        names = folder.names.difference(ledger.entries) | (ledger.gave_no_rows & folder.names)
        return list(filter(_is_text, self._wanted(names)))

    def _described(self, folder: Folder) -> list[Landed]:
        return folder.describe(filter(_is_text, self._wanted(folder.names)))

    def _wait_for(self, folder: Folder, file: Landed, source: SourceState) -> timedelta:
        """Returns how much longer the file must stay unchanged before it is read."""
        age = timedelta(seconds=abs(source.now.timestamp() - file.modified_ns / 1e9))
        waits, format_ = [age, self.settle, PATIENCE * (file.name in self._changing)], format_of(file.name, self.format)
        if age < PATIENCE and not folder.is_bucket and not source.is_final and format_ in ("json", "csv"):
            with suppress(OSError):  # reading it will say why
                waits.append(time_to_wait(folder.file(file), is_csv=format_ == "csv"))
        return max(waits) - age

    def _wanted(self, names: Iterable[str]) -> Iterable[str]:
        glob = self.glob or "*"
        return (n for n in names if is_data(n) and (fnmatchcase(n, glob) or fnmatchcase(n.rpartition("/")[2], glob)))


def _is_text(name: str) -> bool:
    return name.isascii() or name.encode(errors="replace").decode() == name
