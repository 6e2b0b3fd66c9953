"""What planning knows about a table and its inputs, all of it from metadata."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lakehouse.planning.progress import Position
from lakehouse.planning.ranges import NOTHING, Ranges, TimeRange
from lakehouse.planning.reach import Reach


class FileStats(NamedTuple):
    range: TimeRange
    rows: int
    size: int


ListFiles = Callable[[Ranges], Sequence[FileStats]]
"""The files of a table that overlap the given ranges."""


def extent(files: Iterable[FileStats]) -> Ranges:
    return Ranges(file.range for file in files)


@dataclass(frozen=True)
class Changes:
    """What happened to a table between two snapshots."""

    appended: tuple[FileStats, ...] = ()
    rewritten: Ranges = NOTHING
    """Where anything other than an append changed rows."""

    at_risk: bool = False
    """Whether to move on even if no row changed, before the consumed snapshot can expire."""

    @property
    def extent(self) -> Ranges:
        return extent(self.appended) | self.rewritten


@dataclass(frozen=True)
class InputView:
    """One input, at `position`, with its `changes` since it was last consumed."""

    table: str
    reach: Reach
    position: Position
    files: ListFiles
    changes: Changes = Changes()

    def affected_within(self, output: Ranges) -> Ranges:
        """The part of `output` for which this input has rows."""
        return self.reach.affected(extent(self.files(self.reach.needed(output)))) & output

    def bytes_for(self, output: Ranges) -> int:
        return sum(file.size for file in self.files(self.reach.needed(output)))


@dataclass(frozen=True)
class Limits:
    """Sizes are those of stored, compressed files."""

    advance_bytes: int = 64 * 2**20
    """More new input than this is a backlog, and is rebuilt in slices."""

    slice_bytes: int = 128 * 2**20
    slice_partitions: int = 400
    ingest_bytes: int = 512 * 2**20
    ingest_files: int = 500

    small_files: int = 40
    """This many small files in one partition are compacted."""

    small_file_bytes: int = 8 * 2**20
    snapshots: int = 200
    """How many expiry leaves. It runs when there are half as many again."""
