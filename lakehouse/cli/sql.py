"""`lakehouse sql` and `changes`. Spark turns the values into text, so the machine's time zone plays no part."""

import csv
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType
from rich import box
from rich.table import Column
from rich.table import Table as Grid

from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out, talk
from lakehouse.column_names import CHANGE
from lakehouse.declaring.options import a_table
from lakehouse.errors import LakehouseError
from lakehouse.operations.asking import ask
from lakehouse.operations.changes import changes_between
from lakehouse.runtime.family import load
from lakehouse.spark.columns import as_json
from lakehouse.spark.failures import explain

_MAX_TABLE_ROWS = 1000
# Some spreadsheets take the full-width forms of the four signs too.
_FORMULA = re.compile(r"^(?=\s*[=+@\-\uff1d\uff0b\uff20\uff0d]|[\t\r\n])")
# Where a spreadsheet expects semicolons or tabs, it would start a new cell at one that is not in quotes.
_OTHER_DELIMITER = re.compile(r"[;\t\r]")


def run_query(module: str | None, query: str, latest: bool, format_: str, escape_formulas: bool) -> None:
    with open_project(module) as (project, context), _explained():
        with talk.status("Running the query"):
            result = ask(context, query, [*project.tables, *project.views], talk.print, latest=latest)
        if result.columns:
            _print(result, format_, escape_formulas)


def show_changes(
    module: str | None, name: str, after: int | None, until: int | None, format_: str, escape_formulas: bool
) -> None:
    with open_project(module) as (project, context), _explained():
        table = a_table(project.table(name), "TABLE")
        with talk.status("Reading the changes"):
            state = load(context, table)
            until = until or (state.head_id if state else None)
            rows = changes_between(context.store, context.spark, table.name, after, until)
        _print(rows.orderBy(CHANGE), format_, escape_formulas)
        talk.print(f"For the next ones: lakehouse changes {name} --after {until}", soft_wrap=True)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except Exception as error:
        raise LakehouseError(explain(error)) from error


def _print(result: DataFrame, format_: str, escape_formulas: bool) -> None:
    if format_ == "csv":
        _print_csv(result, escape_formulas)
    else:
        (_print_json if format_ == "json" else print_table)(result)


def _numbered(result: DataFrame) -> DataFrame:
    """Renames the columns by position, since a query may give two columns one name."""
    return result.toDF(*(f"c{index}" for index in range(len(result.columns))))


def _texts(result: DataFrame) -> Iterator[tuple[str | None, ...]]:
    numbered = _numbered(result)
    return numbered.select(*(F.col(name).cast("string") for name in numbered.columns)).toLocalIterator()


def _print_json(result: DataFrame) -> None:
    if len(set(result.columns)) < len(result.columns):
        raise LakehouseError("Two columns have one name, which JSON cannot hold. Rename one with AS.")
    for (line,) in result.select(as_json(*result.columns)).toLocalIterator():
        print(line)


def _print_csv(result: DataFrame, escape_formulas: bool) -> None:
    def as_text(value: str | None) -> str | None:
        return _FORMULA.sub("'", value) if escape_formulas and value else value

    plain = csv.writer(sys.stdout, lineterminator="\n")
    quoted = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_ALL)

    def write(cells: list[str | None]) -> None:
        needs_quotes = any(cell and _OTHER_DELIMITER.search(cell) for cell in cells)
        (quoted if needs_quotes else plain).writerow(cells)

    rows, is_number = _texts(result), [isinstance(field.dataType, NumericType) for field in result.schema]
    write([as_text(name) for name in result.columns])
    for row in rows:
        write([value if number else as_text(value) for value, number in zip(row, is_number, strict=True)])


def print_table(result: DataFrame) -> None:
    columns = [
        Column(
            _printable(field.name),
            justify="right" if isinstance(field.dataType, NumericType) else "left",
            overflow="fold",
        )
        for field in result.schema
    ]
    grid = Grid(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    rows = list(_texts(result.limit(_MAX_TABLE_ROWS + 1)))
    for row in rows[:_MAX_TABLE_ROWS]:
        grid.add_row(*("NULL" if value is None else _printable(value) for value in row))
    out.print(grid)
    if len(rows) > _MAX_TABLE_ROWS:
        talk.print(f"These are the first {_MAX_TABLE_ROWS:,} rows. For all of them, use --format csv or json.")


def _printable(value: str) -> str:
    """Escapes control characters, which must not reach the terminal from the data."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in value)
