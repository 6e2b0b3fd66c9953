"""Carries a column through a user's function or query, so that each row that comes out knows where it came from."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import sqlglot
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from sqlglot import TokenType

from lakehouse.declaring.code.user_code import Function, Query, call
from lakehouse.errors import LakehouseError

# These functions failed with the column hidden. Spark logs each such failure, so it is tried only once.
_needs_to_see_it: set[Function] = set()


def carrying(column: str, function: Function, rows: DataFrame, /, **named: DataFrame) -> DataFrame | None:
    """Runs `function` so that its result keeps the `column` of `rows`. Returns None if that cannot be done."""
    results = (
        _of_query(column, function, rows, named)
        if isinstance(function, Query)
        else _of_function(column, function, rows, named)
    )
    return next((result for result in results if column in result.columns), None)


def _of_function(column: str, function: Function, rows: DataFrame, named: dict[str, DataFrame]) -> Iterator[DataFrame]:
    # A join's key stays reachable by its alias through any select, so this hides the column. Spark never runs the join.
    hidden = rows.alias("_landed").join(rows.select(column).limit(0), column, "full").drop(column)
    if function not in _needs_to_see_it:
        try:
            result = call(function, hidden, **named).withColumn(column, F.col(f"_landed.{column}"))
            _ = result.schema
        except (LakehouseError, AnalysisException):
            call(function, rows, **named)  # raises if the fault is its own
            _needs_to_see_it.add(function)
        else:
            yield result
    yield call(function, rows, **named)


def _of_query(column: str, query: Query, rows: DataFrame, named: dict[str, DataFrame]) -> Iterator[DataFrame]:
    yield call(query, rows, **named)
    depth, sql = 0, query.sql
    with suppress(sqlglot.errors.SqlglotError, LakehouseError):  # the caller then says what to keep
        for token in sqlglot.tokenize(sql, dialect="spark"):
            depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
            if depth == 0 and token.token_type == TokenType.FROM:
                yield call(replace(query, sql=f"{sql[: token.start]}, {column} {sql[token.start :]}"), rows, **named)
