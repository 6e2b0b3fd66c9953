"""What planning knows about a table and its inputs, all of it from metadata."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from math import ceil
from typing import NamedTuple

from lakehouse.caching import cached_property
from lakehouse.planning.progress import BACKFILL, NEW_VERSION, Position, Progress, Request
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Grain, Ranges, TimeRange
from lakehouse.planning.reach import Lookback, Reach

Watermarks = Mapping[str, datetime | None]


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
    """Whether to record the new snapshot even if no row changed, before the consumed one can expire."""

    lost_consumed: bool = False
    lost_history: bool = False
    """Whether `rewritten` is a guess on the safe side, because snapshots expired before they were read."""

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
    causes: Mapping[str, Ranges] = field(default_factory=dict)
    requests: Mapping[str, Request] = field(default_factory=dict)
    is_traced: bool = False
    """Whether the batch finds out, row by row, which output the changes of this looked-up input make wrong."""

    @property
    def is_looked_up(self) -> bool:
        return isinstance(self.reach, Lookback)

    @property
    def unread(self) -> Ranges:
        """The event times at which its rows changed since it was last consumed, other than by retention."""
        return extent(self.changes.appended) | (self.changes.rewritten & Ranges.between(self.position.expired, None))

    @property
    def under_repair(self) -> Ranges:
        """The pending ranges that lack some change of its own inputs, rather than new code."""
        for_code = (r for cause, r in self.causes.items() if cause == NEW_VERSION or cause.startswith(BACKFILL))
        return self.position.pending - Ranges.union(for_code)

    def affected_within(self, output: Ranges) -> Ranges:
        """The part of `output` for which this input has rows."""
        return self.reach.affected(extent(self.files(self.reach.needed(output)))) & output

    def rows_in(self, ranges: Ranges) -> int:
        """Estimates the rows in `ranges`, as if each file's were spread evenly. It is 0 only if there are none."""
        parts = ((file, part) for file in self.files(ranges) for part in Ranges([file.range]) & ranges)
        return ceil(sum(f.rows * ((part.end - part.start) / (f.range.end - f.range.start)) for f, part in parts))

    def bytes_for(self, output: Ranges) -> int:
        return sum(file.size for file in self.files(self.reach.needed(output)))


@dataclass(frozen=True)
class TableView:
    """What the planner knows about a derived table at its latest snapshot, and about its inputs."""

    progress: Progress
    grain: Grain
    files: ListFiles
    inputs: Sequence[InputView]
    released: Callable[[Watermarks, Watermarks], Ranges]
    """The output that may become decided when the inputs' watermarks move from one value to the next."""

    changed_by_others: Ranges = NOTHING
    """Where another writer has changed rows since the record was written."""

    summarized_bytes: Callable[[Ranges], int] | None = None
    """What computing some output reads, for a table that has summaries."""

    awaits_repairs: Ranges = NOTHING
    """Output that would mix two moments if it were computed now, because one of the paths to it is under repair."""

    @property
    def blocked(self) -> Ranges:
        """Partitions that depend on a pending range of an input."""
        return self.grain.cover(Ranges.union(self.affected_by(view, view.position.pending) for view in self.inputs))

    def affected_by(self, view: InputView, changed: Ranges) -> Ranges:
        """The output that depends on these times of an input. One that is looked up adds no rows, only alters them."""
        affected = view.reach.affected(changed)
        return affected & self._span if affected and view.is_looked_up else affected

    def occupied(self, within: Ranges) -> Ranges:
        """The part of `within` where the table has rows, or should have."""
        stored = extent(self.files(within)) & within
        if not (giving := [view for view in self.inputs if not view.is_looked_up]):  # It has rows at regular steps.
            now = {view.table: view.position.watermark for view in self.inputs}
            giving, within = list(self.inputs), within & self.released(dict.fromkeys(now), now)
        return stored | Ranges.union(view.affected_within(within) for view in giving)

    def covered(self, within: Ranges) -> Ranges:
        """The partitions that are `occupied`."""
        return self.grain.cover(self.occupied(within))

    def bytes_for(self, output: Ranges) -> int:
        if self.summarized_bytes:
            return self.summarized_bytes(output)
        return sum(view.bytes_for(output) for view in self.inputs)

    @cached_property
    def _span(self) -> Ranges:
        return self.occupied(ALL_TIME).at_most(1)


class Interim(NamedTuple):
    """A commit that another run made to a table while a batch for it was being computed."""

    record: Progress | None
    """The commit's progress record. A compaction has none."""

    replaced: Ranges = NOTHING
    """The partitions whose files it replaced."""


@dataclass(frozen=True)
class Limits:
    """The limits on batches, slices and upkeep. Sizes are those of stored, compressed files."""

    advance_bytes: int = 64 * 2**20
    """More new input than this is a backlog, and is rebuilt in slices, unless it is under half of a partition."""

    slice_bytes: int = 128 * 2**20
    slice_partitions: int = 400
    parallel_slices: int = 4
    parallel_steps: int = 4
    """How many tables take new data in at once."""

    step_timeout: timedelta = timedelta(minutes=30)
    tiny_bytes: int = 2**20
    """A step that reads less than this is mostly planning time, so it takes the ways that are quickest to plan."""

    fetched_rows: int = 100_000
    """The run itself writes the files of a keyed batch that changes at most this many rows."""

    scanned_bytes: int = 8 * 2**20
    """Less than this is scanned for the rows of some keys. In more, they are looked up."""

    cache_bytes: int = 20 * 2**30
    """How much disk the copies for look-ups may take on each machine, decoded."""

    summary_rows: int = 100_000
    """Fewer input rows than this are read as they are, rather than summarized."""

    repair_every: timedelta = timedelta(seconds=30)
    """While following live data, a table repairs what late rows have changed at most this often."""

    ingest_bytes: int = 512 * 2**20
    ingest_files: int = 500
    ingest_messages: int = 2_000_000

    small_files: int = 40
    """This many small files in one partition are compacted."""

    closed_small_files: int = 4
    """This many small files are compacted in a partition that the watermark has passed."""

    small_file_bytes: int = 8 * 2**20
    snapshots: int = 200
    """How many snapshots expiry keeps. It runs once there are 50% more than this."""
