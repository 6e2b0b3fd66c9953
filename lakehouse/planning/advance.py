"""Plans an advance: which input changes are computed at once (the fast path), and which make ranges pending."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from lakehouse.planning.backfill import with_cancelled
from lakehouse.planning.inputs import Changes, InputView, Interim, Limits, TableView, Watermarks, extent
from lakehouse.planning.progress import (
    BACKLOG,
    CHANGE,
    FIRST_BUILD,
    LATE_ROWS,
    LATE_UPSTREAM,
    REVISION,
    Position,
    Progress,
    Request,
)
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.retention import with_frozen
from lakehouse.planning.times import greatest, shift
from lakehouse.planning.watermarks import watermarks_of, with_derived_watermark

# A fast-path read filters on its ranges, so they are kept few.
_MAX_COMPUTED_RANGES = 16


class Mark(NamedTuple):
    ranges: Ranges
    cause: str = CHANGE
    unbuilt: bool = False
    request: Request | None = None
    droppable: bool = False


@dataclass(frozen=True)
class Advance:
    """The plan of one advance: write the output for `compute`, make `marks` pending, and record `positions`."""

    positions: Mapping[str, Position]
    marks: Sequence[Mark] = ()
    compute: Ranges = NOTHING
    touched: Ranges = NOTHING
    """All the output that the changes affect, whether this advance computes it or leaves it to a rebuild."""

    affected: Ranges = NOTHING
    """The part of `touched` that appended rows affect, as opposed to the move of the watermarks."""

    @property
    def watermarks(self) -> Watermarks:
        return {table: position.watermark for table, position in self.positions.items()}


@dataclass(frozen=True)
class Written:
    """What the fast path wrote, as far as the next progress record depends on it."""

    replaced: Ranges = NOTHING
    """Where it merged into the stored rows, rather than adding to them."""

    quarantined: Ranges = NOTHING
    outdated: Ranges = NOTHING
    """Where a late row has made stored rows wrong."""

    late_rows: int = 0
    lookups: Mapping[str, int | None] = field(default_factory=dict)


def plan_advance(table: TableView, limits: Limits) -> Advance | None:
    """Plans how to consume the changes in the table's inputs. Returns None if there are none."""
    before, grain = table.progress, table.grain
    positions = {view.table: _onward(before.inputs[view.table], view.position) for view in table.inputs}
    news = table.changed_by_others or any(view.changes != Changes() for view in table.inputs)
    if not news and all(_alike(before.inputs[name], now) for name, now in positions.items()):
        return None

    before = with_frozen(before, table, positions)
    giving = [view for view in table.inputs if not view.is_looked_up]
    untraced = [view for view in table.inputs if view.is_looked_up and not view.is_traced]
    rewritten = Ranges.union(view.reach.affected(view.changes.rewritten) for view in giving)
    rewritten = _bounded(table, rewritten | table.changed_by_others)
    rewritten |= Ranges.union(table.occupied(view.reach.affected(view.changes.extent)) for view in untraced)
    appended = Ranges.union(view.reach.affected(extent(view.changes.appended)) for view in giving)
    size = sum(file.size for view in giving for file in view.changes.appended)
    released = table.released(watermarks_of(before), {name: now.watermark for name, now in positions.items()})
    if _is_leap(table, giving, released):
        released = table.occupied(released)
        size += table.bytes_for(released)
    elif len(giving) < len(table.inputs):
        released = table.occupied(released)
    touched = _bounded(table, appended | released) & before.kept

    if any(view.changes.lost_consumed for view in table.inputs):  # the fast path reads the consumed snapshots
        rewritten |= touched
    rewritten |= touched & table.awaits_repairs

    backlog = Mark(touched if _is_backlog(table, touched, size, limits) else NOTHING, BACKLOG, unbuilt=True)
    # History that was never built gets no partial results: its rebuild reads these rows too.
    marks = [Mark(rewritten), backlog, Mark(touched & before.unbuilt, unbuilt=True)]
    left_to_rebuild = grain.cover(rewritten | backlog.ranges) | before.unbuilt
    compute = (touched - left_to_rebuild).at_most(_MAX_COMPUTED_RANGES) - left_to_rebuild
    return Advance(positions, [*marks, *_inherited(table)], compute, touched | rewritten, touched & appended)


def after_advance(
    table: TableView, plan: Advance, written: Written | None = None, interim: Sequence[Interim] = ()
) -> Progress | None:
    """Returns the record to commit, or None if the batch conflicts with the `interim` commits (oldest first).

    Commits that leave the inputs where they were, as slices do, are built upon, or a backfill could starve live data.
    """
    head = table.progress
    for record, replaced in interim:
        if _overtakes(record, head) or (written and replaced & written.replaced):
            return None
        head = record or head
    progress = with_frozen(replace(head.next("advance"), inputs=plan.positions), table, plan.positions)
    progress = _marked(progress, table, plan.marks)
    if written:
        # A rebuild under way keeps rows appended meanwhile, but not merged or quarantined ones, so mark those again.
        merged, quarantined = written.replaced & progress.pending, written.quarantined & progress.pending
        marks = [Mark(merged, droppable=True), Mark(quarantined), Mark(written.outdated, LATE_ROWS)]
        progress = _marked(progress, table, marks)
        progress = replace(progress, late_rows=progress.late_rows + written.late_rows)
        if plan.compute:
            progress = progress.with_lookups(written.lookups, table.grain)
    cancelled = {cause for view in table.inputs for cause, request in view.requests.items() if request.is_cancelled}
    return with_derived_watermark(with_cancelled(progress, cancelled, table.blocked), table.inputs)


def after_summary(base: Progress, made_under: str, interim: Sequence[Interim] = ()) -> Progress | None:
    """Returns the record to commit with new summaries, or None if the `interim` commits may have outdated them."""
    records = [commit.record for commit in interim if commit.record]
    if any(_overtakes(record, base) for record in records):
        return None
    return replace([base, *records][-1].next("summarize"), summarized=made_under)


def after_restart(table: TableView, version: int, shape: str, floor: datetime | None, cause: str) -> Progress:
    """Pins the inputs as they are now and makes all history pending, even what lies below a new `floor`."""
    before = table.progress
    positions = {
        view.table: _onward(before.inputs.get(view.table, view.position), view.position) for view in table.inputs
    }
    progress = replace(
        before.next("advance"),
        version=version,
        shape=shape,
        revision=REVISION,
        inputs=positions,
        floor=None,
        summarized="",
    )
    progress, kept = with_frozen(progress, table, positions), Ranges.between(floor, None)
    everything = before.pending | extent(table.files(ALL_TIME)) | table.occupied(kept) | (table.blocked & kept)
    is_first = not before.inputs
    progress = progress.mark(everything, table.grain, FIRST_BUILD if is_first else cause, unbuilt=is_first)
    return with_derived_watermark(_marked(replace(progress, floor=floor), table, _inherited(table)), table.inputs)


def _overtakes(record: Progress | None, head: Progress) -> bool:
    """Whether a commit has moved the inputs, or has made summaries which a batch from before it would not drop."""
    if record is None:
        return False
    has_moved = (record.inputs, record.expired, record.clock) != (head.inputs, head.expired, head.clock)
    return has_moved or record.operation == "summarize"


def _inherited(table: TableView) -> Iterator[Mark]:
    """Marks the output that depends on an input's pending ranges. Its rows stay valid until that input changes."""
    yield Mark(table.blocked, droppable=True)
    for view in table.inputs:
        for cause, ranges in view.causes.items():
            own_cause = LATE_UPSTREAM if cause == LATE_ROWS else cause  # the input has already batched these repairs
            request = replace(view.requests[cause], is_inherited=True) if cause in view.requests else None
            yield Mark(table.affected_by(view, ranges), own_cause, request=request, droppable=True)


def _marked(progress: Progress, table: TableView, marks: Iterable[Mark]) -> Progress:
    for ranges, cause, unbuilt, request, droppable in marks:
        progress = progress.mark(ranges, table.grain, cause, unbuilt=unbuilt, droppable=droppable)
        if request and ranges:
            progress = progress.remember(cause, request, table.grain.cover(ranges))
    return progress


def _onward(consumed: Position, now: Position) -> Position:
    """Returns the input's new position. Its watermark never goes back, even if the input was rolled back."""
    if consumed.uuid != now.uuid:
        return now
    return replace(now, watermark=greatest([consumed.watermark, now.watermark]))


def _alike(consumed: Position, now: Position) -> bool:
    """An older record has no schema for an input of ours, which alone is no reason for a commit."""
    schema = now.schema if consumed.schema is None else consumed.schema
    return replace(consumed, snapshot=now.snapshot, schema=schema) == now


def _bounded(table: TableView, ranges: Ranges) -> Ranges:
    """Narrows open-ended ranges to the times where the table has rows, or should have."""
    open_ended = ranges and (ranges.start == ALL_TIME.start or ranges.end == ALL_TIME.end)
    return table.occupied(ranges) if open_ended else ranges


def _is_backlog(table: TableView, touched: Ranges, size: int, limits: Limits) -> bool:
    """Whether to rebuild the new input in slices. Those read whole partitions, so it must be over half of one."""
    if not touched or size <= limits.advance_bytes:
        return False
    return 2 * size > table.bytes_for(Ranges.between(shift(touched.end, -table.grain.length), touched.end))


def _is_leap(table: TableView, giving: Sequence[InputView], released: Ranges) -> bool:
    """Whether the watermarks jumped much further than in a live step, and so may release any amount of history."""
    reach = max((view.reach.before + view.reach.after for view in giving), default=timedelta(0))
    return bool(released) and released.end - released.start > 2 * reach + table.grain.length
