"""Reads each table's pending work, and who is doing it, from metadata."""

from lakehouse.kinds.table import Derived
from lakehouse.planning.alignment import Lane
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.runtime.context import Context
from lakehouse.runtime.survey import Survey, is_behind, load, require_current, survey
from lakehouse.storage.claims import claims_on


def lane_of(context: Context, table: Derived) -> tuple[Survey, Lane] | None:
    """None if nothing is pending, or something else must happen before any of it can be rebuilt."""
    state = load(context, table)
    # A source's backlog comes in any order, so a slice rebuilt before its end may be needed again.
    if state is None or not state.progress.pending or is_behind(context, table):
        return None
    found = survey(context, table)
    if found is None or found.must_restart:
        return None
    require_current(table, found.state)
    found.require_continuity()
    if not found.is_intact:
        return None
    claimed = [claim.ranges for claim in claims_on(found.state) if claim.ranges]
    return found, Lane(found.as_recorded(), found.state.progress.pending_by_cause, claimed)


def waiting_for_lookups(found: Survey) -> Ranges:
    """What is pending for a backfill that has yet to finish one of the lookups, since nothing would repair it."""
    progress, lookups = found.state.progress, [found.upstream[name].progress for name in found.lookups]
    shared = (cause for cause in progress.requests if any(cause in lookup.causes for lookup in lookups))
    return Ranges.union(progress.causes.get(cause, NOTHING) for cause in shared)
