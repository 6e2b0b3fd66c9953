"""`lakehouse erase`."""

import shlex
from collections.abc import Iterator

from lakehouse.cli.display import Display
from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out, printable
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.operations.erase import Erase, Erasure
from lakehouse.spark.condition import Condition
from lakehouse.spark.failures import explain


def erase_rows(module: str | None, name: str, where: str) -> None:
    condition = Condition.parse(where)
    with open_project(module) as (project, context), Display(show_failures=False) as display:
        table = project.table(name)
        try:
            done = Erase(context, table, condition, display).run()
        except LakehouseError:
            raise
        except Exception as error:
            raise LakehouseError(f"{explain(error)} The erasure is not finished. The same command goes on.") from error
    purged = ", ".join(other.name for other in done.tables) or "nothing"
    out.print(f"Erased {done.rows:,} of the rows of {name}, and {done.quarantined:,} in its quarantine.")
    for other, count in done.older_changes.items():
        out.print(f"Erased {count:,} of the changes that {other.name} kept beyond its log's retention.")
    out.print(f"Brought up to date, and purged of old snapshots: {purged}.")
    out.print("Not reached:", style="bold")
    for line in _not_reached(table, where, done):
        out.print(f"  {line}", soft_wrap=True)


def _not_reached(table: Table, where: str, done: Erasure) -> Iterator[str]:
    for other, rows in done.elsewhere.items():
        place = "frozen or quarantined rows" if other.upstream else "rows"
        command = f"lakehouse erase {other.name} --where {shlex.quote(where)}"
        yield f"{other.name}: {rows:,} of its {place} match too. To erase them: {command}"
    for other in done.frozen:
        yield f"{other.name}: its frozen rows cannot be rebuilt, and the condition does not fit its columns."
    if done.untold:
        yield f"{done.untold:,} of the records in the quarantine of {table.name} cannot be read far enough to tell."
    for line in done.held:
        yield line if line.endswith(".") else f"{line}. Run this again when they are gone."
    if not table.is_ours:
        yield f"The old snapshots of {table.name}, which its owner must expire."
    for origin in done.origins:
        yield f"The input, which is only ever read: {printable(origin)}"
    if done.older_changes:
        yield "The files or messages from which those older changes came. Their names went with the log's rows."
    yield "Backups, logs, versions of objects in a bucket, and tables or models that this project does not declare."
