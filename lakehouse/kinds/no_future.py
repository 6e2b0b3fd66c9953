"""Checks the tables in which a row looks up what was known at its time."""

from lakehouse.declaring.table import Table
from lakehouse.errors import DeclarationError


def require_no_future(table: Table, *, has_versions: bool = False) -> None:
    """Refuses a table whose rows may tell of events after their time."""
    if not has_versions and (keyed := table.rewritten_by):
        what = "replaces its rows" if keyed is table else f"is made from {keyed.name}, which replaces its rows"
        raise DeclarationError(
            f"{table.name} {what} when later events come, so it could show a row its future. Read the events behind "
            "it, or give lh.as_of_join an lh.history of them. If its past never changes, say so with unchecked=True."
        )
    if found := _events_looked_up(table):
        raise DeclarationError(
            f"{table.name} has values that {found[0].name} looks up in {found[1].name}, with all its later events, so "
            "it could show a row its future. Join that table with lh.as_of_join, and not through lookups=. "
            "If its later events change none of those values, say so with unchecked=True."
        )


def _events_looked_up(table: Table) -> tuple[Table, Table] | None:
    """A table that is or feeds this one, and a lookup of its that is made from events."""
    for reader in sorted({table, *table.ancestors}, key=lambda each: each.name):
        for lookup in reader.lookups.values():
            if any(source.event_time for source in lookup.sources):
                return reader, lookup
    return None


def require_all_history(table: Table, remedy: str) -> None:
    if table.retention:
        raise DeclarationError(f"It looks back over all time, and {table.name} has a retention. {remedy}")
