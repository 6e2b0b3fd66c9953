"""Calls users' functions and SQL, and checks frames against the columns that a declaration names."""

import inspect
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql.types import StructField, StructType, TimestampType

from lakehouse.column_names import ADDED_COLUMNS, quote
from lakehouse.declaring.code.fingerprints import Sql
from lakehouse.declaring.code.one_answer import run_with_one_answer
from lakehouse.declaring.code.temporary_views import names_views
from lakehouse.declaring.options import a_table, did_you_mean, users_line
from lakehouse.declaring.table import Frames, Table
from lakehouse.errors import DeclarationError, LakehouseError, Misfit
from lakehouse.spark.failures import explain
from lakehouse.spark.types import fit_together
from lakehouse.sql.fragments import literal_of_today

Function = Callable[..., DataFrame]
Logic = Function | str
"""A function of DataFrames, or a Spark SQL query over the same names."""

ROWS = "rows"

_LINE = re.compile(r"(?:SQLSTATE: \w+; |\()line (\d+),? pos")


@dataclass(frozen=True)
class Query:
    """SQL that is called like a function. The names of its frames are visible only inside this query."""

    sql: str
    names: Sequence[str]
    place: str
    parts: Sequence[tuple[int, str]] = ()
    """If its text is put together, the number of lines before each part, and that part's place."""

    def __call__(self, *rows: DataFrame, **named: DataFrame) -> DataFrame:
        frames = dict(zip(self.names, rows, strict=False)) | named
        return run_with_one_answer(self.sql, frames)

    def place_of(self, error: Exception) -> str:
        """The line at which Spark has found a fault, if it says."""
        if not (found := _LINE.search(str(error))):
            return self.place
        # Spark is given the text without the blank lines before it.
        line = int(found[1]) + self.sql[: -len(self.sql.lstrip())].count("\n")
        before, place = max((part for part in self.parts if part[0] < line), default=(0, self.place))
        file, line = place.rpartition(":")[0], line - before
        return f"{file}:{line}" if file.lower().endswith(".sql") else f"{place}, line {line} of the query"


def function_of(logic: Logic, named: Iterable[str], *, takes_rows: bool = False) -> Function:
    """Returns `logic` as a function, and checks that it takes the `named` frames, after the rows if it `takes_rows`."""
    names = [ROWS] * takes_rows + list(named)
    if isinstance(logic, str) and logic.strip():
        if literal := literal_of_today(logic):
            raise DeclarationError(f"{literal} depends on the clock. For a stamp of the load time, write now().")
        return Query(logic, names, users_line())
    if not callable(logic):
        raise DeclarationError(f"Its logic is {logic!r}. Give a function or a SQL query over ({', '.join(names)}).")
    try:
        inspect.signature(logic).bind(*names[:takes_rows], **dict.fromkeys(names[takes_rows:]))
    except TypeError:
        raise DeclarationError(f"The function must take ({', '.join(names)}).") from None
    return logic


def logic_of(function: object) -> object:
    """What counts of a function or a query, for a fingerprint."""
    return Sql.of(function.sql) if isinstance(function, Query) else function


def named_tables(tables: Mapping[str, Table] | None, what: str, taken: Iterable[str] = ()) -> dict[str, Table]:
    """Checks and returns the tables that a function takes by keyword."""
    if not isinstance(tables, Mapping | None):
        raise DeclarationError(f'{what} is {tables!r}. Give each table a name: {{"orders": orders}}.')
    for alias in tables or {}:
        if not (isinstance(alias, str) and alias.isidentifier()) or alias in taken:
            raise DeclarationError(f"{what} names a table {alias!r}. Give each a different name, fit for an argument.")
    return {alias: a_table(table, f"In {what}, {alias}") for alias, table in (tables or {}).items()}


def with_function(fields: Mapping[str, Any], function: Callable[..., Any]) -> dict[str, Any]:
    """Adds the fields that come from a table's code to its other `fields`."""
    if isinstance(function, Query):
        own: dict[str, Any] = {"sql": function.sql}
    else:
        own = {"description": fields["description"] or inspect.getdoc(function)}
    return {**fields, **own, "makes_temporary_views": names_views(function)}


def own_columns(frames: Frames, aliases: Iterable[str]) -> dict[str, DataFrame]:
    """Returns the frames without the bookkeeping columns that sources add, which would clash in a join."""
    return {alias: frames[alias].drop(*ADDED_COLUMNS) for alias in aliases}


def call(function: Function, /, *rows: DataFrame, **named: DataFrame) -> DataFrame:
    """Calls a user's function. If it fails, the error names the user's file and line."""
    with located_errors(function):
        result: object = function(*rows, **named)
        if isinstance(result, DataFrame):
            _ = result.schema  # Spark Connect reports a wrong column only when the schema is read.
            return result
    raise LakehouseError(f"{place_of(function)}: the function returned {type(result).__name__}. Return a DataFrame.")


@contextmanager
def located_errors(function: Callable[..., object]) -> Iterator[None]:
    """Turns an error from a user's function into one that names the user's file and line."""
    try:
        yield
    except Exception as error:
        code, place = getattr(function, "__code__", None), place_of(function)
        for frame in traceback.extract_tb(error.__traceback__):
            if code and frame.filename == code.co_filename:
                place = f"{frame.filename}:{frame.lineno}"
        if isinstance(function, Query):
            place = function.place_of(error)
        raise LakehouseError(f"{place}: {explain(error)}") from error


@contextmanager
def blaming(table: Table, errors: type[LakehouseError] = LakehouseError) -> Iterator[None]:
    """Adds the file and line of the table's declaration to any of these errors that is raised inside."""
    try:
        yield
    except errors as error:
        raise LakehouseError(f"{error} It is declared at {table.declared_at}.") from error


def place_of(function: Callable[..., object]) -> str:
    if isinstance(function, Query):
        return function.place
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)


def result_of(function: Function) -> str:
    """Names a function's result, for error messages about its columns."""
    return f"what the code at {place_of(function)} returns"


def require_columns(schema: StructType, wanted: Iterable[str], what: str, where: str) -> None:
    for name in wanted:
        if name not in schema.names:
            raise Misfit(f"{what} names {name}, which is not a column of {where}.{did_you_mean(name, schema.names)}")


def require_key(schema: StructType, wanted: Sequence[str], what: str, where: str) -> None:
    """Checks that the `wanted` columns exist, and that rows can be compared and sorted by them."""
    require_columns(schema, wanted, what, where)
    for name in wanted:
        if "map<" in schema[name].dataType.simpleString():
            raise Misfit(
                f"{what} names {name}, which holds a map in {where}, and Spark cannot compare maps. Name other "
                f"columns, or first make it a list in a by_row table: array_sort(map_entries({quote(name)}))"
            )


def require_event_time(schema: StructType, name: str, where: str) -> None:
    require_columns(schema, [name], "The event time", where)
    if not isinstance(type_ := schema[name].dataType, TimestampType):
        raise Misfit(f"The event time {name} is of type {type_.simpleString()} in {where}. Make it a timestamp.")


def require_fitting(columns: Sequence[tuple[str, StructField]]) -> None:
    """Checks that these columns, each given with its table's name, can be one. Spark would convert text silently."""
    types = list({field.dataType.simpleString(): (table, field) for table, field in reversed(columns)}.values())[::-1]
    for index, (table, field) in enumerate(types):
        for other_table, other in types[index + 1 :]:
            if not fit_together(field.dataType, other.dataType):
                raise Misfit(
                    f"{field.name} is of type {field.dataType.simpleString()} in {table}, and {other.name} of type "
                    f"{other.dataType.simpleString()} in {other_table}. Cast one of them in a table before this one."
                )
