"""`lakehouse pause` and `lakehouse resume`."""

from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out
from lakehouse.errors import LakehouseError
from lakehouse.runtime.control import pause, resume


def pause_tables(module: str | None, name: str | None) -> None:
    with open_project(module) as (project, context):
        if name is not None and not project.table(name).is_ours:
            raise LakehouseError(f"{name} is written by another engine. Pause the tables that read it.")
        pause(context, project.tables if name is None else [project.table(name)])
    out.print(f"Paused {name or 'every table'}. Steps that are under way finish, and no other starts.")
    out.print(f"To go on: lakehouse resume {name or ''}".rstrip())


def resume_tables(module: str | None, name: str | None) -> None:
    with open_project(module) as (project, context):
        resumed = resume(context, project.tables if name is None else [project.table(name)])
    if resumed:
        out.print(f"Resumed {resumed[0] if len(resumed) == 1 else f'{len(resumed):,} tables'}.")
    else:
        out.print(f"{name} was not paused." if name else "No table was paused.")
