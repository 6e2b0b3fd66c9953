"""Tells whether a landed file still starts with the bytes that were read of it."""

from collections.abc import Callable
from datetime import datetime, timedelta

from lakehouse.planning.arrivals import Landed, LedgerEntry
from lakehouse.readers.folder import Folder

# A file that an earlier release read gets its checksum only if it is this young, and so may still be growing.
_MAY_STILL_GROW = timedelta(days=7)
_LINE_BREAKS = (b"\n", b"\r")

Verdicts = dict[tuple[Landed, LedgerEntry], bool]


class FolderContents:
    """For one poll. It takes the `verdicts` of the poll before, so that no file is read through twice."""

    def __init__(
        self, folder: Folder, format_of: Callable[[str], str | None], now: datetime, earlier: Verdicts
    ) -> None:
        self._folder, self._format_of, self._now, self._earlier = folder, format_of, now, earlier
        self.moves_keep_times = not folder.is_bucket
        self.verdicts: Verdicts = {}

    def goes_on_from(self, file: Landed, entry: LedgerEntry) -> bool:
        if (verdict := self.verdicts.get((file, entry), self._earlier.get((file, entry)))) is None:
            try:
                verdict = self._judge(file, entry)
            except (FileNotFoundError, PermissionError):
                return False
        self.verdicts[file, entry] = verdict
        return verdict

    def needs_checksum(self, file: Landed) -> bool:
        is_young = file.modified_ns / 1e9 > (self._now - _MAY_STILL_GROW).timestamp()
        return is_young and not self._folder.is_bucket and self._format_of(file.name) != "parquet"

    def _judge(self, landed: Landed, entry: LedgerEntry) -> bool:
        file, format_ = self._folder.file(landed), self._format_of(landed.name)
        if entry.checksum is None or file.size < entry.taken:
            return False
        if file.size > entry.taken and format_ == "parquet":
            return False
        if file.size > entry.taken and format_ == "csv" and not file.packing:
            # More text on the last line would change a value that is stored. In JSON that line was quarantined.
            before, after = file.peek(max(0, entry.taken - 4), min(4, entry.taken)), file.peek(entry.taken, 4)
            if not (before.strip(b"\0").endswith(_LINE_BREAKS) or after.strip(b"\0").startswith(_LINE_BREAKS)):
                return False
        return file.up_to(entry.taken).checksum() == entry.checksum
