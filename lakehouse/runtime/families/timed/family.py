"""Timed tables: a live step follows what was appended, and anything else makes ranges pending, for slices."""

from collections.abc import Iterator, Mapping, Sequence

from lakehouse.declaring.table import Timed
from lakehouse.planning.advance import Advance, plan_advance
from lakehouse.planning.alignment import PendingWork
from lakehouse.planning.inputs import TableView, extent
from lakehouse.planning.progress import NEW_VERSION
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.steps import Due, Step
from lakehouse.planning.times import EARLIEST, LATEST, show_instant
from lakehouse.planning.watermarks import watermarks_of
from lakehouse.runtime.create import CREATE, create, require_current
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.clock import TICK, at_new_time, at_recorded_time, is_tick_due, next_tick
from lakehouse.runtime.families.comparison import compare
from lakehouse.runtime.families.reads import Reads, due_first, unready_input, upstream_states
from lakehouse.runtime.families.successors.building import due_beside, run_beside
from lakehouse.runtime.families.successors.need import is_superseded
from lakehouse.runtime.families.timed import request
from lakehouse.runtime.families.timed.advance import advance, bytes_read, restart
from lakehouse.runtime.families.timed.columns import require_same_origins
from lakehouse.runtime.families.timed.inputs import as_recorded, at_heads, may_be_idle
from lakehouse.runtime.families.timed.rebuild import rebuild
from lakehouse.runtime.families.timed.summarize import SUMMARIZE, make_summaries, next_summary
from lakehouse.runtime.family import Asked, Family, Verdict
from lakehouse.runtime.holding_back import held_by
from lakehouse.runtime.view import View
from lakehouse.runtime.work import BESIDE, REBUILD
from lakehouse.storage.commits.claims import claims_on
from lakehouse.storage.sides import QUARANTINE
from lakehouse.writing.batch import Commit


class TimedFamily(Family[Timed], serves=Timed):
    def due(self, view: View, table: Timed) -> Due:
        if first := due_first(view, table):
            return first
        if is_superseded(view, table):
            return due_beside(view, table)
        state = view.built(table)
        reads = Reads.of(view, table)
        heads = {name: read.head_id for name, read in reads.upstream.items()}
        if reads.must_restart:
            return Due(Step(table.name, "restart", "history to build", heads, size=0, role="history"))
        reads.require_continuity()
        now, is_polled = at_heads(view, reads), bool(may_be_idle(table))
        plan, cause = plan_advance(now, view.context.limits), "changes to consume"
        if plan is None and is_tick_due(view.context, reads):
            plan, cause = Advance(state.progress.inputs), TICK
        # Summaries and live batches take turns, so that neither starves the other.
        has_turn = not (plan and state.progress.operation == SUMMARIZE)
        if has_turn and (summary := next_summary(view.context, reads, is_live=bool(plan and plan.compute))):
            return Due(summary, is_polled=is_polled)
        if plan is None:
            return Due(is_polled=is_polled, wakes_at=next_tick(reads))
        is_claimed = any(claim.exclusive and claim.ranges & plan.touched for claim in claims_on(state))
        plan, pins = table.root.narrow(plan, watermarks_of(state.progress), table.grain), state.progress.inputs
        # Slices wait until the record has noted what is pending upstream, and describes the table again.
        unblocks = not reads.is_intact or any(pins[name].pending != at.pending for name, at in plan.positions.items())
        size = bytes_read(table, now, plan) + reads.lookup_bytes
        step = Step(
            table.name,
            "advance",
            cause,
            heads,
            plan.compute,
            size,
            "history" if unblocks else "live",
            (now, plan),
        )
        return Due(step, is_claimed=is_claimed, is_polled=is_polled)

    def run(self, view: View, table: Timed, step: Step) -> Iterator[Commit]:
        context = view.context
        if step.action == BESIDE:
            yield from run_beside(table, step)
            return
        if step.action == CREATE:
            yield create(context, table, frames.output_schema(context, table, upstream_states(view, table)))
            return
        reads = at_recorded_time(Reads.of(view, table))
        if step.action == REBUILD:
            yield rebuild(context, reads, step.ranges)
        elif step.action == SUMMARIZE:
            yield from make_summaries(context, reads, step)
        elif step.action == "restart":
            yield restart(context, reads, at_heads(view, reads, with_changes=False), NEW_VERSION)
        else:
            yield advance(context, at_new_time(context, reads, starts_anew=False), *step.plan)

    def verify(self, view: View, table: Timed, ranges: Ranges) -> Verdict:
        return compare(view, table, ranges)

    def mark(self, view: View, table: Timed, asked: Asked) -> Iterator[Commit]:
        return request.mark(view, table, asked)

    def pending_work(self, view: View, table: Timed) -> PendingWork | None:
        if (reads := _started(view, table)) is None:
            return None
        require_current(table, reads.state)
        reads.require_continuity()
        if not reads.is_intact or next_summary(view.context, reads):
            return None
        progress, lookups = reads.state.progress, [reads.upstream[name].progress for name in reads.lookups]
        # Nothing would repair rows that were rebuilt before the same backfill had finished a lookup.
        shared = (cause for cause in progress.requests if any(cause in lookup.causes for lookup in lookups))
        early = Ranges.union(progress.causes.get(cause, NOTHING) for cause in shared)
        claimed = [claim.ranges for claim in claims_on(reads.state) if claim.ranges]
        return PendingWork(as_recorded(reads), progress.pending_by_cause, claimed, awaits_lookups=early)

    def forecast(self, view: View, table: Timed, ranges: Ranges, is_asked: bool) -> Sequence[Step]:
        return request.forecast(view, table, ranges, is_asked)

    def at_heads(self, view: View, table: Timed) -> TableView | None:
        reads = _started(view, table)
        return at_heads(view, reads) if reads and reads.is_continuous else None

    def require_same_meaning(self, reads: Reads[Timed], declared: Mapping[str, Sequence[str]]) -> None:
        require_same_origins(reads, declared)

    def uses_side(self, table: Timed, side: str) -> bool:
        """A rebuild replaces its quarantine, whether or not its code still has one."""
        return side in (QUARANTINE, *(summary.side for summary in table.root.summaries))

    def waits_for(self, view: View, table: Timed) -> str:
        progress = view.built(table).progress
        if rebuilding := [name for name, position in progress.inputs.items() if position.pending]:
            return f"{', '.join(rebuilding)} to be rebuilt"
        if progress.pending or not progress.inputs:
            return "its pending ranges to be rebuilt"
        return f"new rows in {held_by(view, table)[-1]}"

    def undecided(self, view: View, table: Timed) -> str | None:
        if (reads := _started(view, table)) is None:
            return None
        recorded, watermarks = as_recorded(reads), watermarks_of(reads.state.progress)
        waiting = table.root.released(watermarks, dict.fromkeys(watermarks, LATEST)) & recorded.progress.kept
        held = {
            v.table: v for alias, v in zip(table.inputs, recorded.inputs, strict=True) if alias in table.root.held_back
        }
        if not (times := Ranges.union(extent(input_.files(waiting)) for input_ in held.values()) & waiting):
            return None
        deciding = (table.inputs[alias].table for alias in table.root.deciding)
        slowest = min(deciding, key=lambda read: watermarks[read.name] or EARLIEST)
        source, watermark = [slowest.name, *held_by(view, slowest)][-1], watermarks[slowest.name]
        shown = show_instant(watermark) if watermark else "not set yet"
        return (
            f"{table.name} has undecided rows of {' and '.join(held)} from {show_instant(times.start)} on. "
            f"They wait for later rows in {source}. The watermark of {slowest.name} is {shown}."
        )


def _started(view: View, table: Timed) -> Reads[Timed] | None:
    """Returns the table with its inputs, or None until it has pinned them under its current version."""
    if view.state(table) is None or unready_input(view, table) or is_superseded(view, table):
        return None
    return None if (reads := Reads.of(view, table)).must_restart else reads
