"""A lake in memory. The planner is the real one; the tables, their queries and their commits are this file's."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import NamedTuple

from lakehouse.planning.inputs import Changes, FileStats, InputView, Interim, TableView
from lakehouse.planning.progress import Position, Progress
from lakehouse.planning.ranges import NOTHING, Grain, Ranges, TimeRange
from lakehouse.planning.reach import Reach, Tumbling
from lakehouse.planning.times import EARLIEST, TICK, shift
from lakehouse.planning.watermarks import lift_idle
from tests.support.lake import MIDNIGHT

HOUR = Grain.HOUR
AFTER = timedelta(minutes=80)
WINDOW = timedelta(minutes=40)


class File(NamedTuple):
    """Rows are tuples that start with their event time. A file lies in one partition."""

    identity: object
    rows: tuple
    stats: FileStats


def files_of(rows):
    partitions = defaultdict(list)
    for row in rows.elements():
        partitions[HOUR.floor(row[0])].append(row)
    return [
        File(object(), tuple(rows), FileStats(TimeRange(min(rows)[0], max(rows)[0] + TICK), len(rows), len(rows)))
        for rows in partitions.values()
    ]


def rows_of(files):
    return Counter(row for file in files for row in file.rows)


def inside(rows, ranges):
    return Counter({row: copies for row, copies in rows.items() if row[0] in ranges})


@dataclass
class Snapshot:
    files: frozenset
    record: Progress
    operation: str = "append"
    """Or "overwrite", "compact", or "foreign" for another writer's change."""

    replaced: Ranges = NOTHING


@dataclass(eq=False)
class Table:
    name: str
    inputs: dict = field(default_factory=dict)
    history: list = field(default_factory=lambda: [Snapshot(frozenset(), Progress(1, ""))])
    claims: list = field(default_factory=list)
    merges = False

    @property
    def head(self):
        return self.history[-1]

    @property
    def at(self):
        return len(self.history) - 1

    def commit(self, record, added=(), removed=(), operation="append", replaced=NOTHING):
        self.history.append(Snapshot(self.head.files - set(removed) | set(added), record, operation, replaced))

    def files_in(self, ranges, at=-1):
        return [file for file in self.history[at].files if ranges.overlaps(file.stats.range)]

    def lister(self, at):
        return lambda ranges: [file.stats for file in self.files_in(ranges, at)]

    def since(self, at):
        """The files that were appended, and those that came or went otherwise."""
        appended, rewritten = [], []
        for parent, child in zip(self.history[at:], self.history[at + 1 :], strict=False):
            if child.operation != "compact":
                (appended if child.operation == "append" else rewritten).extend(parent.files ^ child.files)
        return appended, rewritten

    def interim(self, at):
        """None if another writer has been here."""
        later = self.history[at + 1 :]
        if any(snapshot.operation == "foreign" for snapshot in later):
            return None
        return [Interim(None if s.operation == "compact" else s.record, s.replaced) for s in later]

    @property
    def changed_by_others(self):
        recorded = max(at for at, s in enumerate(self.history) if s.operation in ("append", "overwrite"))
        return Ranges(file.stats.range for file in self.since(recorded)[1])

    def at_heads(self, idle):
        views = []
        for read, reach in self.inputs.items():
            record, consumed = read.head.record, self.head.record.inputs.get(read.name)
            appended, rewritten = read.since(consumed.snapshot if consumed else read.at)
            changes = Changes(tuple(f.stats for f in appended), Ranges(f.stats.range for f in rewritten))
            position = Position("", read.at, record.watermark, record.pending)
            views.append(
                InputView(read.name, reach, position, read.lister(read.at), changes, record.causes, record.requests)
            )
        return self._view(lift_idle(views, idle))

    def as_recorded(self):
        pins = self.head.record.inputs
        return self._view(
            [
                InputView(t.name, reach, pins[t.name], t.lister(pins[t.name].snapshot))
                for t, reach in self.inputs.items()
            ]
        )

    def _view(self, inputs):
        return TableView(self.head.record, HOUR, self.lister(self.at), inputs, self.released, self.changed_by_others)

    def pinned(self, positions):
        return [rows_of(read.history[positions[read.name].snapshot].files) for read in self.inputs]

    def should_hold(self, positions):
        return self.query(self.pinned(positions), positions)

    def released(self, before, after):
        return NOTHING


class Filter(Table):
    def __init__(self, name, read):
        super().__init__(name, {read: Reach()})

    def query(self, frames, positions):
        return Counter({row: copies for row, copies in frames[0].items() if row[1] != "drop"})


class FirstMatch(Table):
    """A left join: each left row with the time of its first right row, once the right watermark has decided it."""

    def __init__(self, name, left, right):
        super().__init__(name, {left: Reach(), right: Reach(after=AFTER)})
        self.right = right.name

    def query(self, frames, positions):
        watermark, joined = positions[self.right].watermark or EARLIEST, Counter()
        for (time, key), copies in frames[0].items():
            match = min((t for t, k in frames[1] if k == key and time <= t <= time + AFTER), default=None)
            if (match or time + AFTER) < watermark:
                joined[time, key, str(match)] += copies
        return joined

    def released(self, before, after):
        was, now = before[self.right] or EARLIEST, after[self.right] or EARLIEST
        return Ranges.between(shift(was, -AFTER), now) if was != now else NOTHING


class Count(Table):
    """Its windows do not fit its partitions."""

    merges = True

    def __init__(self, name, *reads):
        super().__init__(name, dict.fromkeys(reads, Tumbling(after=WINDOW)))

    def query(self, frames, positions, start_from=()):
        counts = Counter(dict(start_from))
        for rows in frames:
            for row in rows.elements():
                counts[row[0] - (row[0] - MIDNIGHT) % WINDOW] += 1
        return Counter(counts.items())


def append_to_source(source, rows, delay):
    record = source.head.record
    watermark = max(record.watermark or EARLIEST, max(rows)[0] - delay)
    source.commit(replace(record, watermark=watermark), files_of(Counter(rows)))
