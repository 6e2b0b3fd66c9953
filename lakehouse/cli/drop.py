"""`lakehouse drop`."""

import click
from rich.filesize import decimal

from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out
from lakehouse.errors import LakehouseError
from lakehouse.operations.drop import drop, droppable


def drop_table(module: str | None, name: str, is_confirmed: bool, is_mine: bool) -> None:
    with open_project(module) as (_, context):
        made = droppable(context, name, is_mine=is_mine)
        sides = "".join(f", {side.name}" for side in made.sides)
        question = f"Delete {name} ({made.state.rows:,} rows){sides} with all files ({decimal(made.size)}) for good?"
        try:
            is_confirmed = is_confirmed or click.confirm(question, err=True)
        except click.Abort:
            is_confirmed = False
        if not is_confirmed:
            raise LakehouseError("Nothing was changed. To drop it without being asked, add --yes.")
        drop(context, droppable(context, name, is_mine=is_mine))  # The answer may have taken a while.
    out.print(f"Dropped {name}.")
