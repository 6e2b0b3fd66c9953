"""Says which of a table's history was written by other code than it has now."""

from lakehouse.declaring.edits import has_its_shape
from lakehouse.declaring.table import Table
from lakehouse.logs import logged
from lakehouse.planning.authors import by_other_logic
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.runtime.family import family_of
from lakehouse.runtime.view import View


def by_older_code(view: View, table: Table) -> Ranges:
    progress = view.progress(table)
    if progress is None or progress.version != table.version or not has_its_shape(table, progress):
        return NOTHING  # It is rebuilt, or stops and says so.
    if not (ranges := by_other_logic(progress, table.fingerprint)) or not table.grain:
        return ALL_TIME if ranges else NOTHING
    with logged(f"Finding where {table.name} has rows"):
        if found := family_of(table).at_heads(view, table):
            ranges = table.grain.cover(found.occupied(ranges))
    return ranges


def older_code_warning(view: View, table: Table) -> str | None:
    if not (ranges := by_older_code(view, table)):
        return None
    where = f" for {ranges.at_most(3)}" if table.grain else ""
    return f"{table.name} was written by older code{where}. To update it: {backfill_command(table, ranges)}"


def backfill_command(table: Table, ranges: Ranges) -> str:
    flags = f"--from {ranges.start:%Y-%m-%dT%H:%M} --to {ranges.end:%Y-%m-%dT%H:%M}" if table.grain else "--all"
    return f"lakehouse backfill {table.name} {flags}"
