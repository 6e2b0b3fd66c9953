"""`lakehouse sql`. Spark turns the values into text, so the machine's time zone plays no part."""

import csv
import json
import sys
from collections.abc import Iterator

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType
from rich import box
from rich.table import Column
from rich.table import Table as Grid

from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out, talk
from lakehouse.errors import LakehouseError
from lakehouse.spark.columns import as_json
from lakehouse.spark.failures import explain

_MAX_TABLE_ROWS = 1000


def run_query(module: str | None, query: str, format_: str) -> None:
    with open_project(module) as (_, context):
        try:
            with talk.status("Running the query"):
                session = context.spark.session
                session.catalog.setCurrentCatalog(context.store.name)
                result = session.sql(query)
            if result.columns:
                {"table": _print_table, "csv": _print_csv, "json": _print_json}[format_](result)
        except BrokenPipeError:
            raise
        except Exception as error:
            raise LakehouseError(explain(error)) from error


def _numbered(result: DataFrame) -> DataFrame:
    """A query may give two columns one name."""
    return result.toDF(*(f"c{index}" for index in range(len(result.columns))))


def _texts(result: DataFrame) -> Iterator[tuple[str | None, ...]]:
    numbered = _numbered(result)
    return numbered.select(*(F.col(name).cast("string") for name in numbered.columns)).toLocalIterator()


def _print_json(result: DataFrame) -> None:
    if len(set(result.columns)) < len(result.columns):
        raise LakehouseError("Two columns have one name, which JSON cannot hold. Rename one with AS.")
    for (line,) in result.select(as_json(*result.columns)).toLocalIterator():
        print(line)


def _print_csv(result: DataFrame) -> None:
    rows = _texts(result)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(result.columns)
    writer.writerows(rows)


def _print_table(result: DataFrame) -> None:
    columns = [
        Column(field.name, justify="right" if isinstance(field.dataType, NumericType) else "left", overflow="fold")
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
    """Control characters in the data must not reach the terminal."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in value)
