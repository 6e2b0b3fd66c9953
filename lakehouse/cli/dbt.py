"""`lakehouse dbt compile`."""

import json
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from importlib.util import find_spec
from typing import TYPE_CHECKING

from rich.table import Table as Grid

from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out, talk
from lakehouse.dbt_projects.project import LOADED, DbtProject, discovering, omissions
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context

if TYPE_CHECKING:
    from lakehouse.dbt_projects.compiling.compiler import Compiled

_CANNOT_RUN = "cannot run"
_STYLES = {"full": "yellow", _CANNOT_RUN: "red"}


def compile_projects(module: str | None, as_json: bool, now: datetime | None) -> bool:
    """Returns whether all of them can run."""
    with discovering(), open_project(module) as (_, context):
        if not LOADED:
            raise LakehouseError('The definitions have no dbt project. Add one: models = lh.dbt("analytics")')
        context.given_time, verdicts = now, Counter[str]()
        for project in LOADED:
            with talk.status(f"Compiling {project.folder}"):
                compiled = recompile(project, context)
            verdicts.update(entry["kept"] for entry in _entries(compiled))
            _show(compiled, as_json)
    return not verdicts[_CANNOT_RUN]


def has_dbt() -> bool:
    return all(find_spec(name) for name in ("dbt", "dbt.adapters", "dbt.adapters.spark"))


def recompile(project: DbtProject, context: Context) -> "Compiled":
    if not has_dbt():
        raise LakehouseError("Compiling needs dbt and its Spark adapter. Install lakehouse with the extra [dbt].")
    from lakehouse.dbt_projects.compiling.compiler import compile_project

    compiled = compile_project(project, context)
    compiled.compilation.write(project.path)
    return compiled


def _entries(compiled: "Compiled") -> Iterator[dict[str, str]]:
    for node in compiled.compilation.nodes:
        if node.left_out:
            kept, reason = _CANNOT_RUN, node.left_out
        elif plan := compiled.plans.get(node.name):
            kept, reason = ("incremental", plan.strategy) if plan.incremental else ("full", plan.reason)
        elif node.kind in ("view", "seed"):
            kept, reason = "view" if node.kind == "view" else "mirror", ""
        else:
            continue
        if node.questions and not node.left_out:
            reason = f"{reason} (compiled again when an answer in its text changes)".strip()
        yield {
            "name": node.dbt_name,
            "table": node.name,
            "kind": node.kind,
            "file": node.file,
            "kept": kept,
            "why": reason,
        }


def _show(compiled: "Compiled", as_json: bool) -> None:
    entries = list(_entries(compiled))
    if as_json:
        for entry in entries:
            print(json.dumps(entry))
        return
    models, tests = ([e for e in entries if (e["kind"] == "test") == is_test] for is_test in (False, True))
    grid = Grid("table", "kept as", "", box=None, pad_edge=False)
    for entry in models:
        grid.add_row(entry["table"], entry["kept"], entry["why"], style=_STYLES.get(entry["kept"]))
    out.print(grid)
    for line in omissions(compiled.compilation.nodes):
        talk.print(line, style="yellow")
    for label, listed in (("Models", models), ("Tests", tests)):
        if counts := Counter(entry["kept"] for entry in listed):
            talk.print(f"{label}: {', '.join(f'{count} {kept}' for kept, count in counts.most_common())}.")
