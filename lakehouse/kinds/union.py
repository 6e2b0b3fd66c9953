"""`lh.union`: the rows of several tables in one."""

from collections.abc import Sequence
from typing import Unpack

from lakehouse.declaring.options import Options, a_stream, common, declaring
from lakehouse.declaring.table import Input, Table, Timed, scans
from lakehouse.errors import DeclarationError
from lakehouse.plans.union import UnionByName


def union(name: str, tables: Sequence[Table], **options: Unpack[Options]) -> Table:
    """All rows of `tables`, each written as soon as it comes. Columns match by name, and a missing one is null."""
    with declaring(name):
        if not isinstance(tables, list | tuple) or not tables:
            raise DeclarationError(f"The tables are {tables!r}. Give a list, such as [web, app].")
        (first, event_time, grain), *others = [a_stream(table, "An item of the list") for table in tables]
        for table, time, _ in others:
            if time.lower() != event_time.lower():
                raise DeclarationError(
                    f"The event time is {event_time} in {first.name}, and {time} in {table.name}. "
                    "Give them one name in the source's parse=, or with an lh.query."
                )
        if len(inputs := {table.name: Input(table) for table in tables}) < len(tables):
            raise DeclarationError("The list has a table twice, which would double its rows. Give each once.")
        root = UnionByName(scans=scans(inputs), event_time=event_time)
        return Timed(**common(name, "union", options, grain), event_time=event_time, inputs=inputs, root=root)
