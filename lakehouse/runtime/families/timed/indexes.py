"""The indexes that a join has in its side tables. Each holds its input's rows at the snapshot that the record pins."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.declaring.joining import unbooked
from lakehouse.declaring.table import Timed
from lakehouse.kinds.interval_join import IntervalJoin
from lakehouse.planning.advance import after_summary
from lakehouse.planning.indexes import indexed_times, spent, to_index, to_merge
from lakehouse.planning.inputs import FileStats, InputView, extent
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.steps import Step
from lakehouse.planning.times import TICK, to_micros
from lakehouse.runtime.commit.batch import SMALL_BYTES, Batch, Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.reads import Reads
from lakehouse.runtime.families.timed.inputs import as_recorded
from lakehouse.runtime.families.timed.summaries import drop_all, made_under
from lakehouse.runtime.families.timed.summarize import open_sides
from lakehouse.spark import index
from lakehouse.spark.columns import BOOKKEEPING, PERIOD, col, steadily_within, union, within
from lakehouse.spark.hashing import hash_alike
from lakehouse.spark.tables import Writers
from lakehouse.spark.types import to_spark
from lakehouse.storage.state import TableState

INDEX = "index"
_BYTES_A_TASK = 32 * 2**20


@dataclass(frozen=True)
class Index:
    reads: Reads[Timed]
    alias: str
    recorded: InputView
    sides: Mapping[str, TableState | None]

    @classmethod
    def all(cls, reads: Reads[Timed], batch: Batch | None = None) -> dict[str, "Index"]:
        """To read them, give the `batch`. Only its side tables are sure to be those that the record names."""
        if not reads.table.indexed:
            return {}
        side = batch.side if batch else reads.sides.get
        views = zip(reads.table.inputs, as_recorded(reads).inputs, strict=True)
        return {alias: cls(reads, alias, view, {name: side(name) for name in _sides(alias)}) for alias, view in views}

    @property
    def files(self) -> Sequence[FileStats]:
        """Those of its hash table."""
        _, entries = self.sides.values()
        return entries.files(ALL_TIME) if entries else ()

    @property
    def stored(self) -> Ranges:
        """The times for which it has files."""
        return indexed_times(self.files, self.reads.table.grain)

    @property
    def times(self) -> Ranges:
        """The times for which it may be used."""
        return self.stored if self.reads.state.progress.summarized == made_under(self.reads) else NOTHING

    def rows(self, context: Context, ranges: Ranges, keys: DataFrame | None) -> DataFrame:
        """The input's rows in `ranges` that have one of the `keys`, and maybe others at those times."""
        copy, entries = self.sides.values()
        grain, times, time = self.reads.table.grain, self.times, self._time
        if not (copy and entries and ranges & times):
            return self.whole(context, ranges)
        # A lookup passes over many rows, so its filters seldom change, and Java can keep its compiled loops.
        coarse = ranges if keys is None else grain.cover(ranges)
        found = context.spark.at(copy.iceberg, copy.head_id).where(within(PERIOD, coarse))
        if keys is not None:
            near = context.spark.at(entries.iceberg, entries.head_id).where(within(PERIOD, coarse))
            found = found.where(index.in_blocks(index.blocks_with(near, keys)))
        unindexed = coarse - times
        unindexed &= grain.cover(extent(self.recorded.files(unindexed)))
        rest = self.whole(context, unindexed)
        columns = self._columns(rest)
        parts = [index.restored(found, columns, time)]
        if unindexed:
            parts.append(rest.select(*map(col, columns)))
        return union(parts).where(steadily_within(time, ranges))

    def whole(self, context: Context, ranges: Ranges) -> DataFrame:
        """The input's own rows."""
        state = self.reads.upstream[self.recorded.table]
        return frames.cut(context.spark.at(state.iceberg, self.recorded.position.snapshot), state, ranges)

    def follow(self, context: Context, batch: Batch, view: InputView) -> None:
        """Has the batch add the input's late rows, or else drop the partitions in which the input has changed."""
        if not (stored := self.stored):
            return
        changes, grain = view.changes, self.reads.table.grain
        late = [file for file in changes.appended if stored.overlaps(file.range)]
        if not self.times or changes.lost_consumed:
            self.drop(batch, ALL_TIME)
        elif changes.rewritten & stored or sum(file.size for file in late) > context.limits.advance_bytes:
            self.drop(batch, grain.cover(changes.extent & stored))
        elif late:
            state = self.reads.upstream[view.table]
            new = context.spark.appended(state.iceberg, self.recorded.position.snapshot, view.position.snapshot)
            self.add(batch, frames.cut(new, state, times := stored & extent(late).at_most(1)), late, times, marks=False)

    def drop(self, batch: Batch, ranges: Ranges) -> None:
        for side in self.sides:
            batch.replace_in_side(side, ranges)

    def merge(self, context: Context, batch: Batch, ranges: Ranges) -> None:
        _, (side, entries) = self.sides.items()
        if entries and ranges & self.times:
            rows = context.spark.at(entries.iceberg, entries.head_id).where(within(PERIOD, ranges))
            batch.write_summaries(side, index.merged(rows), Writers.FEW)
            batch.replace_in_side(side, ranges)

    def add(self, batch: Batch, rows: DataFrame, files: Sequence[FileStats], times: Ranges, *, marks: bool) -> None:
        """Stages the input's `rows`, which lie in these `files` and `times`. With `marks`, those times are new."""
        table, time, (copies, entries) = self.reads.table, self._time, self.sides
        count = replace(self.recorded, files=lambda _: files).rows_in(times)
        bytes_a_row = sum(file.size for file in files) / max(1, sum(file.rows for file in files))
        span, size = sum((end - start for start, end in times & extent(files)), timedelta()), round(count * bytes_a_row)
        block, tasks = index.block_of(time, count, span), size // _BYTES_A_TASK + 1
        copy = index.copy_of(rows, self._columns(rows), time, block)
        if tasks > 1:  # Each task takes one stretch of time, so that no two row groups overlap.
            share = (F.unix_micros(PERIOD) - to_micros(times.start)) / ((times.end - times.start) // TICK)
            copy = copy.repartitionById(tasks, F.floor(share * tasks).cast("int"))
        properties = index.copy_properties(copy.columns, bytes_a_row) if marks else {}
        batch.write_summaries(copies, copy, Writers.AS_COMPUTED if tasks > 1 else Writers.ONE, [PERIOD], properties)
        ends = (min(start + table.grain.length, times.end) for start in table.grain.starts(times))
        markers = [end - TICK for end in ends] if marks else []
        found = index.entries_of(rows, table.indexed[self.alias], time, block, table.grain, markers)
        writers = Writers.ONE if size < 4 * SMALL_BYTES else Writers.FEW
        batch.write_summaries(entries, found, writers, (), index.ENTRY_PROPERTIES)

    def _columns(self, rows: DataFrame) -> list[str]:
        table = self.reads.table
        added = table.ranked_by(self.alias, rows.columns) if isinstance(table, IntervalJoin) else []
        return [*unbooked(rows), *added]

    @property
    def _time(self) -> str:
        return self.reads.table.inputs[self.alias].table.event_time or ""


def next_index(context: Context, reads: Reads[Timed], new_rows: int | None) -> Step | None:
    """Plans what to index, drop or merge next. `new_rows` are those of the live batch that waits, if one does."""
    table, progress = reads.table, reads.state.progress
    if not (table.indexed and reads.is_intact):
        return None
    for alias, found in Index.all(reads).items():
        view, times = found.recorded, found.times
        ranges = to_index(view, progress, times, table.grain, context.limits, new_rows)
        if ranges and _has_hashable_keys(reads):
            pins = {name: position.snapshot for name, position in progress.inputs.items()}
            size = sum(file.size for file in view.files(ranges))
            return Step(table.name, INDEX, "a window to index", pins, ranges, size, "preparation", (alias, "add"))
        if ranges := times & spent(view, progress, table.grain):
            return Step(table.name, INDEX, "an index to trim", {}, ranges, 0, "preparation", (alias, "drop"))
        if ranges := times and to_merge(found.files, index.BUCKETS, table.grain, is_waited_for=bool(new_rows)):
            return Step(table.name, INDEX, "an index to merge", {}, ranges, 0, "preparation", (alias, "merge"))
    return None


def make_index(context: Context, reads: Reads[Timed], step: Step) -> Iterator[Commit]:
    (alias, work), table = step.plan, reads.table
    if commit := open_sides(context, reads, _sides(alias), table.grain):
        yield commit
        reads = replace(reads, state=commit.state)
    base, digest = reads.state.progress, made_under(reads)
    with Batch(context, table, reads.state) as batch:
        found = Index.all(reads, batch)[alias]
        # The plan may have seen side tables that were not published yet, and so more or less than they hold.
        ranges = (table.grain.cover(step.ranges) & Ranges.between(None, step.ranges.end)) - found.times
        if work == "drop":
            found.drop(batch, table.grain.cover(step.ranges))
        elif work == "merge":
            found.merge(context, batch, step.ranges)
        elif ranges:
            found.add(batch, found.whole(context, ranges), found.recorded.files(ranges), ranges, marks=True)
        if base.summarized != digest:
            drop_all(batch, base)
        commit = batch.publish_over(lambda interim: after_summary(base, digest, interim), NOTHING)
    yield commit


def _sides(alias: str) -> tuple[str, str]:
    return f"{alias}_rows", f"{alias}_keys"


def _has_hashable_keys(reads: Reads[Timed]) -> bool:
    types = []
    for alias, key in reads.table.indexed.items():
        schema = to_spark(reads.upstream[reads.table.inputs[alias].table.name].iceberg.schema())
        types.append([schema[name].dataType if name in set(schema.names) - set(BOOKKEEPING) else None for name in key])
    return all(None not in pair and hash_alike(pair) for pair in zip(*types, strict=True))
