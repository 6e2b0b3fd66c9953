"""`lakehouse erase`."""

from collections.abc import Iterable, Iterator

from lakehouse.cli.display import Display
from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out, printable
from lakehouse.errors import LakehouseError
from lakehouse.operations.erase import Erase
from lakehouse.operations.erasure import Erasure
from lakehouse.spark.condition import Condition


def erase_rows(module: str | None, name: str, where: str) -> None:
    condition = Condition.parse(where)
    with open_project(module) as (project, context), Display(show_failures=False) as display:
        erase = Erase(context, project.table(name), condition, display)
        try:
            erase.run()
        except BaseException:
            if erase.result.tables:  # Otherwise it was refused before it began.
                _report(erase.result)
            raise
    _report(erase.result)
    if erase.result.left:
        raise LakehouseError("The erasure is not finished. See to what is left in the lake, and run it again.")


def _report(done: Erasure) -> None:
    out.print(f"Erased {done.rows:,} of the rows of {done.table.name}, and {done.quarantined:,} in its quarantine.")
    for other, count in done.older_changes.items():
        out.print(f"Erased {count:,} of the changes that {other.name} kept beyond its log's retention.")
    out.print(f"Brought up to date: {', '.join(other.name for other in done.purged) or 'nothing'}.")
    if done.left:
        _list("Left in the lake:", done.left)
    else:
        out.print("No snapshot or file of those tables has the rows, or what came of them.")
    _list("Not reached:", _not_reached(done))


def _list(title: str, lines: Iterable[str]) -> None:
    out.print(title, style="bold")
    for line in lines:
        out.print(f"  {line}", soft_wrap=True)


def _not_reached(done: Erasure) -> Iterator[str]:
    for other, rows in done.elsewhere.items():
        if other not in done.tables:
            place = "frozen or quarantined rows" if other.is_computed else "rows"
            yield f"{other.name}: {rows:,} of its {place} match too. To erase them: {done.command_for(other)}"
    for origin in done.origins:
        yield f"The input, which is only ever read: {printable(origin)}"
    if done.older_changes:
        yield "The files or messages from which those older changes came. Their names went with the log's rows."
    yield "Copies for look-ups that another Spark keeps on other machines. They go when it next looks the table up."
    yield "Backups, logs, versions of objects in a bucket, and tables or models that lakehouse does not write."
