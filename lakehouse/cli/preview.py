"""`lakehouse preview`."""

import json
from dataclasses import asdict

from lakehouse.cli.project import open_project, rebuildable
from lakehouse.cli.terminal import out, printable, talk
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.operations.preview import Preview, Previewed
from lakehouse.planning.ranges import Ranges
from lakehouse.spark.failures import explain


def show_preview(module: str | None, name: str, ranges: Ranges, as_json: bool) -> None:
    with open_project(module, for_history=True) as (project, context), talk.status("Starting") as spinner:
        table = rebuildable(project, name, ranges)
        if not (table.is_computed and table.can_be_read):
            raise LakehouseError(f"{name} is a {table.kind}, whose rows no backfill computes, so it has no preview.")
        preview, current = Preview(context, table, ranges), [table]

        def working(table: Table) -> None:
            current[0], line = (
                table,
                f"Computing {table.name} ({preview.tables.index(table) + 1} of {len(preview.tables)})",
            )
            spinner.update(line) if talk.is_terminal else talk.print(line)

        try:
            for item in preview.run(working):
                _show_json(item) if as_json else _show(item)
        except BrokenPipeError:
            raise
        except Exception as error:
            raise LakehouseError(f"{current[0].name} would fail: {explain(error)}") from error
    talk.print("Nothing was changed.")


def _show_json(item: Previewed) -> None:
    ranges = [[start.isoformat(), end.isoformat()] for start, end in item.ranges]
    columns = {"columns": list(item.columns), "column_changes": item.columns}
    out.print(json.dumps(asdict(item) | {"ranges": ranges} | columns), soft_wrap=True)


def _show(item: Previewed) -> None:
    if not (item.added or item.removed or item.columns):
        out.print(f"{item.table}: no change")
        return
    out.print(f"{item.table}: {item.added:,} added, {item.removed:,} removed", style="bold")
    for column, change in item.columns.items():
        out.print(f"  column {printable(column)}: {change}", style="yellow")
    for sample in item.samples:
        out.print(f"  {printable(sample)}", style="green" if sample.startswith("+") else "red", soft_wrap=True)
