"""`lakehouse explain`."""

import json

from rich.padding import Padding
from rich.text import Text

from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out, without_controls
from lakehouse.declaring.table import Table
from lakehouse.declaring.views import Readable
from lakehouse.operations.explain import explain
from lakehouse.plans.explanation import Explanation
from lakehouse.runtime.view import View

_OF_A_VIEW = Explanation(True, "view", "It stores nothing, and is a part of each query that reads it.", "")


def show_plans(module: str | None, name: str | None, as_json: bool) -> None:
    with open_project(module) as (project, context):
        chosen: list[Readable] = [project.readable(name)] if name else [*project.tables, *project.views]
        view = View.of(context, [table for table in chosen if isinstance(table, Table)])
        for table in chosen:
            found = explain(view, table) if isinstance(table, Table) else _OF_A_VIEW
            if as_json:
                print(json.dumps({"table": table.name, **found._asdict()}))
                continue
            strategy = (
                (found.strategy, "green") if found.incremental else (f"{found.strategy}, not incremental", "yellow")
            )
            out.print(Text.assemble((table.name, "bold"), f" (lh.{table.kind}): ", strategy))
            file = table.declared_at.rpartition(":")[0]
            lines = {"File": file if file.endswith((".sql", ".yml", ".csv")) else "", "Why": found.reason}
            for label, text in (lines | {"A batch reads": found.reads, "The clock": found.clock}).items():
                if text:
                    out.print(Padding(Text(without_controls(f"{label}: {text}")), (0, 0, 0, 2), expand=False))
