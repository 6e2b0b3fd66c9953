"""`lakehouse maintain`."""

from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out, talk
from lakehouse.runtime.upkeep.maintain import maintain_all


def maintain_tables(module: str | None) -> None:
    with open_project(module) as (project, context), talk.status("Maintaining the tables"):
        for line in maintain_all(context, project.tables):
            out.print(line, soft_wrap=True)
