"""`lakehouse explain`."""

import json

from rich.padding import Padding
from rich.text import Text

from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out, without_controls
from lakehouse.operations.explain import explain
from lakehouse.runtime.view import View


def show_plans(module: str | None, name: str | None, as_json: bool) -> None:
    with open_project(module) as (project, context):
        tables = [project.table(name)] if name else project.tables
        view = View.of(context, tables)
        for table in tables:
            found = explain(view, table)
            if as_json:
                print(json.dumps({"table": table.name, **found._asdict()}))
                continue
            strategy = (
                (found.strategy, "green") if found.incremental else (f"{found.strategy}, not incremental", "yellow")
            )
            out.print(Text.assemble((table.name, "bold"), f" (lh.{table.kind}): ", strategy))
            for label, text in (("Why", found.reason), ("A batch reads", found.reads)):
                out.print(Padding(Text(without_controls(f"{label}: {text}")), (0, 0, 0, 2), expand=False))
