"""`lakehouse quarantine`."""

import json
from dataclasses import asdict

from lakehouse.cli.backfill import rebuild
from lakehouse.cli.display import Display
from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out, printable, talk
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.operations.quarantine import lines_of
from lakehouse.planning.inputs import extent
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.runtime.control import require_not_paused
from lakehouse.runtime.family import family_of, load
from lakehouse.storage.history.state import TableState
from lakehouse.storage.quarantine import by_reason
from lakehouse.storage.sides import QUARANTINE, load_side, side_name


def work_quarantine(module: str | None, name: str, retrying: bool, samples: int, as_json: bool) -> None:
    with open_project(module) as (project, context):
        table = project.table(name.removesuffix(side_name("", QUARANTINE)))
        if not table.has_quarantine:
            having = ", ".join(other.name for other in project.tables if other.has_quarantine)
            raise LakehouseError(f"{name} has no quarantine. These have one: {having or 'none'}.")
        if retrying and (side := _quarantine(context, table)) and side.rows:
            _retry(context, table, side)
        side = _quarantine(context, table)
        reasons = by_reason(side, samples) if side else []
        shown = [sample for reason in reasons for sample in reason.samples]
        found = lines_of(context, table, [(sample["origin"], sample["record"]) for sample in shown])
        for sample, numbers in zip(shown, found, strict=True):
            sample["lines"] = list(numbers)
    if as_json:
        print(json.dumps([asdict(reason) for reason in reasons], indent=2))
        return
    total = sum(reason.rows for reason in reasons)
    out.print(f"{table.name} has {_rows(total) if total else 'nothing'} in quarantine.")
    for reason in reasons:
        out.print(f"\n{_rows(reason.rows)}: {printable(reason.reason)}", style="bold")
        for sample in reason.samples:
            lines = f", line {', '.join(map(str, sample['lines']))}" if sample["lines"] else ""
            out.print(f"  {printable(sample['origin'])}{lines}  {printable(sample['record'])}".rstrip())
    if total and not retrying:
        talk.print(f"\nAfter fixing the declaration: lakehouse quarantine {table.name} --retry")


def _retry(context: Context, table: Table, side: TableState) -> None:
    with Display(show_failures=False) as display:
        require_not_paused(context, [table])
        if not table.is_computed:
            for commit in family_of(table).retry(context, table):
                display.committed(commit)
            talk.print("The tables downstream follow with the next run.")
        else:  # a rebuild screens its rows again
            rebuild(context, [table], extent(side.files(ALL_TIME)), display)


def _quarantine(context: Context, table: Table) -> TableState | None:
    state = load(context, table)
    return load_side(context.store, state, QUARANTINE) if state else None


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
