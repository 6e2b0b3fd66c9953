"""Plans an advance: which changes take the fast path, and which make ranges pending."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from lakehouse.planning.inputs import Changes, InputView, Limits, ListFiles, extent
from lakehouse.planning.progress import Position, Progress
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Grain, Ranges
from lakehouse.planning.times import greatest
from lakehouse.planning.watermarks import with_derived_watermark

Watermarks = Mapping[str, datetime | None]

# A fast-path read filters on its ranges, so they are kept few.
_MAX_COMPUTED_RANGES = 16


@dataclass(frozen=True)
class TableView:
    """A derived table at its head."""

    progress: Progress
    grain: Grain
    files: ListFiles
    inputs: Sequence[InputView]
    released: Callable[[Watermarks, Watermarks], Ranges]
    """The output that may become decided when the inputs' watermarks move from one value to the next."""

    tampered: Ranges = NOTHING
    """Where another writer has changed rows since the record was written."""

    @property
    def blocked(self) -> Ranges:
        """Partitions that depend on a pending range of an input."""
        return self.grain.cover(Ranges.union(v.reach.affected(v.position.pending) for v in self.inputs))

    def occupied(self, within: Ranges) -> Ranges:
        """The part of `within` where the table has rows, or should have."""
        stored = extent(self.files(within)) & within
        return stored | Ranges.union(view.affected_within(within) for view in self.inputs)


@dataclass(frozen=True)
class Advance:
    """The record to commit, once the fast path has written the output for `compute`."""

    progress: Progress
    compute: Ranges = NOTHING


def watermarks_of(progress: Progress) -> Watermarks:
    return {table: position.watermark for table, position in progress.inputs.items()}


def plan_restart(table: TableView, version: int, shape: str) -> Advance:
    """Pin the inputs as they are now and make all history pending."""
    progress = replace(
        table.progress.next("advance"),
        version=version,
        shape=shape,
        inputs={view.table: view.position for view in table.inputs},
    )
    everything = table.occupied(ALL_TIME) | table.blocked
    progress = progress.mark(everything, table.grain, unbuilt=not table.progress.inputs)
    return Advance(with_derived_watermark(progress, table.inputs))


def plan_advance(table: TableView, limits: Limits) -> Advance | None:
    """None if there is nothing to consume."""
    before, grain = table.progress, table.grain
    positions = {view.table: _onward(before.inputs[view.table], view.position) for view in table.inputs}
    news = table.tampered or any(view.changes != Changes() for view in table.inputs)
    if not news and all(_alike(before.inputs[name], now) for name, now in positions.items()):
        return None
    progress = replace(before.next("advance"), inputs=positions)

    rewritten = Ranges.union(view.reach.affected(view.changes.rewritten) for view in table.inputs)
    progress = progress.mark(_bounded(table, rewritten | table.tampered), grain)

    appended = Ranges.union(view.reach.affected(extent(view.changes.appended)) for view in table.inputs)
    size = sum(file.size for view in table.inputs for file in view.changes.appended)
    released = table.released(watermarks_of(before), watermarks_of(progress))
    if _is_leap(table, released):
        released = table.occupied(released)
        size += sum(view.bytes_for(released) for view in table.inputs)
    touched = _bounded(table, appended | released) & progress.kept
    if size > limits.advance_bytes:
        progress = progress.mark(touched, grain, unbuilt=True)

    # History that was never built gets no partial results: its rebuild reads these rows too.
    progress = progress.mark(touched & progress.unbuilt, grain)
    left_to_rebuild = progress.marked | progress.unbuilt
    compute = (touched - left_to_rebuild).at_most(_MAX_COMPUTED_RANGES) - left_to_rebuild

    progress = progress.mark(table.blocked, grain)
    return Advance(with_derived_watermark(progress, table.inputs), compute)


def _onward(consumed: Position, now: Position) -> Position:
    """A rollback takes an input's watermark back, but what it decided here stays decided."""
    return replace(now, watermark=greatest([consumed.watermark, now.watermark]))


def _alike(consumed: Position, now: Position) -> bool:
    return (consumed.watermark, consumed.pending) == (now.watermark, now.pending)


def _bounded(table: TableView, ranges: Ranges) -> Ranges:
    """An open-ended range comes down to where there are rows."""
    open_ended = ranges and (ranges.start == ALL_TIME.start or ranges.end == ALL_TIME.end)
    return table.occupied(ranges) if open_ended else ranges


def _is_leap(table: TableView, released: Ranges) -> bool:
    """A live step revisits about one reach of history. A leap may release any amount."""
    reach = max((view.reach.before + view.reach.after for view in table.inputs), default=timedelta(0))
    return bool(released) and released.end - released.start > 2 * reach + table.grain.length
