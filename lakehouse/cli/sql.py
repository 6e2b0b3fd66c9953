"""`lakehouse sql` and `changes`. Spark turns the values into text, so the machine's time zone plays no part."""

import csv
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType
from rich import box
from rich.table import Column
from rich.table import Table as Grid

from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out, talk
from lakehouse.declaring.options import a_table
from lakehouse.errors import LakehouseError
from lakehouse.operations.changes import changes_between
from lakehouse.runtime.family import load
from lakehouse.spark.columns import CHANGE, as_json
from lakehouse.spark.failures import explain

_MAX_TABLE_ROWS = 1000
_FORMULA = re.compile(r"^(?=\s*[=+@-]|[\t\r\n])")


def run_query(module: str | None, query: str, format_: str, escape_formulas: bool) -> None:
    with open_project(module) as (_, context), _explained():
        with talk.status("Running the query"):
            session = context.spark.session
            session.catalog.setCurrentCatalog(context.store.name)
            result = session.sql(query)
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
        (_print_json if format_ == "json" else _print_table)(result)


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

    rows, is_number = _texts(result), [isinstance(field.dataType, NumericType) for field in result.schema]
    # Where a spreadsheet expects semicolons, it would start a new cell at one that is not in quotes.
    quoting: Any = csv.QUOTE_ALL if escape_formulas else csv.QUOTE_MINIMAL
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=quoting)
    writer.writerow(map(as_text, result.columns))
    for row in rows:
        writer.writerow(value if number else as_text(value) for value, number in zip(row, is_number, strict=True))


def _print_table(result: DataFrame) -> None:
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
