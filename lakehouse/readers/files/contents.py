"""Tells whether a landed file still starts with the bytes that were read of it."""

from collections.abc import Callable
from datetime import datetime, timedelta

from lakehouse.planning.arrivals import Landed, differs
from lakehouse.planning.entries import LedgerEntry
from lakehouse.readers.files.folder import Folder

# A file that an earlier release read gets its checksum only if it is this young, and so may still be growing.
_MAY_STILL_GROW = timedelta(days=7)
_UNREADABLE = (FileNotFoundError, PermissionError)
_LINE_BREAKS = (b"\n", b"\r")

Checksums = dict[tuple[Landed, int], int]


class FolderContents:
    """For one poll. It takes the `checksums` of the poll before, so that no file is read through twice."""

    def __init__(
        self, folder: Folder, format_of: Callable[[str], str | None], now: datetime, earlier: Checksums
    ) -> None:
        self._folder, self._format_of, self._now, self._earlier = folder, format_of, now, earlier
        self._found: dict[str, Landed | None] = {}
        self.moves_keep_times = not folder.is_bucket
        self.checksums: Checksums = {}

    def has_left(self, entry: LedgerEntry) -> bool:
        try:
            file = self._now_under(entry.name)
        except PermissionError:
            return False
        if file is None:
            return True
        # Without a checksum, a file that has grown cannot be told from another.
        return entry.checksum is not None and differs(file, entry) and not self.goes_on_from(file, entry)

    def is_taken(self, name: str) -> bool:
        return self._now_under(name) is not None

    def checksum(self, file: Landed, size: int) -> int | None:
        if (found := self.checksums.get((file, size), self._earlier.get((file, size)))) is None:
            try:
                found = self._folder.checksum(self._folder.file(file).up_to(size), self._format_of(file.name))
            except _UNREADABLE:
                return None
        self.checksums[file, size] = found
        return found

    def goes_on_from(self, file: Landed, entry: LedgerEntry) -> bool:
        if entry.checksum is None or file.size < entry.taken or self.checksum(file, entry.taken) != entry.checksum:
            return False
        try:
            return file.size == entry.taken or self._has_new_records_from(entry.taken, file)
        except _UNREADABLE:
            return False

    def needs_checksum(self, file: Landed) -> bool:
        is_young = file.modified_ns / 1e9 > (self._now - _MAY_STILL_GROW).timestamp()
        return is_young and not self._folder.is_bucket and self._format_of(file.name) != "parquet"

    def _now_under(self, name: str) -> Landed | None:
        if name not in self._found:
            self._found[name] = next(iter(self._folder.describe([name], afresh=True)), None)
        return self._found[name]

    def _has_new_records_from(self, start: int, landed: Landed) -> bool:
        """More text on a CSV's last line would change a value that is stored. In JSON that line was quarantined."""
        file, format_ = self._folder.file(landed), self._format_of(landed.name)
        if format_ != "csv" or file.packing:
            return format_ != "parquet"
        before, after = file.peek(max(0, start - 4), min(4, start)), file.peek(start, 4)
        return before.strip(b"\0").endswith(_LINE_BREAKS) or after.strip(b"\0").startswith(_LINE_BREAKS)
