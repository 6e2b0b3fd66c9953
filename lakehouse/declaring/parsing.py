"""Runs a source's `parse` so that each row that comes out still knows the record that it came from."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import sqlglot
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import StructType
from sqlglot import TokenType

from lakehouse.declaring.user_code import Function, Query, call, place_of
from lakehouse.errors import LakehouseError
from lakehouse.readers.values import PARSED
from lakehouse.spark.columns import (
    BOOKKEEPING,
    FORM,
    REASON,
    RECORD,
    RESCUED,
    SEQUENCE,
    SOURCE_FILE,
    as_json,
    col,
    union,
)

INPUT = "_input"

# These functions failed with `_input` hidden. Spark logs each such failure, so it is tried only once.
_needs_to_see_input: set[Function] = set()


def parse_rows(parse: Function, rows: DataFrame, place: Sequence[str]) -> tuple[DataFrame, StructType]:
    """Applies `parse` to the readable rows. Returns all the rows, and the schema of the columns that `parse` gave."""
    carried = [RECORD, FORM, *place]
    readable = rows.where(F.col(REASON).isNull()).withColumn(INPUT, F.struct(*carried))
    parsed = _carrying(parse, readable.drop(REASON, RECORD, FORM, SOURCE_FILE, SEQUENCE))
    own = StructType([field for field in parsed.schema if field.name not in (*BOOKKEEPING, INPUT)])
    rescued = col(RESCUED) if RESCUED in parsed.columns else F.lit(None).cast("string")
    parsed = parsed.select(*map(col, own.names), rescued.alias(RESCUED), f"{INPUT}.*")

    # Retrying a record that gave several rows would double those that were accepted.
    is_alone = F.count("*").over(Window.partitionBy(SOURCE_FILE, SEQUENCE)) == 1
    parsed = parsed.withColumns(
        {
            RECORD: F.when(is_alone, F.col(RECORD)).otherwise(as_json(*own.names, RESCUED)),
            FORM: F.when(is_alone, F.col(FORM)).otherwise(PARSED),
        }
    )
    return union([parsed, rows.where(F.col(REASON).isNotNull()).select(REASON, *carried)]), own


def _carrying(parse: Function, rows: DataFrame) -> DataFrame:
    """Runs `parse` so that its result keeps the column `_input`, and raises if that cannot be done."""
    for result in _of_query(parse, rows) if isinstance(parse, Query) else _of_function(parse, rows):
        if INPUT in result.columns:
            return result
    raise LakehouseError(
        f"The parse at {place_of(parse)} loses track of which record each row came from. "
        f"Keep the column {INPUT} in each of its selects."
    )


def _of_function(parse: Function, rows: DataFrame) -> Iterator[DataFrame]:
    # A join's key stays reachable by its alias through any select, so this hides `_input`. Spark never runs the join.
    hidden = rows.alias("_landed").join(rows.select(INPUT).limit(0), INPUT, "full").drop(INPUT)
    if parse not in _needs_to_see_input:
        try:
            result = call(parse, hidden).withColumn(INPUT, F.col(f"_landed.{INPUT}"))
            _ = result.schema
        except (LakehouseError, AnalysisException):
            call(parse, rows)  # raises if the fault is its own
            _needs_to_see_input.add(parse)
        else:
            yield result
    yield call(parse, rows)


def _of_query(parse: Query, rows: DataFrame) -> Iterator[DataFrame]:
    yield call(parse, rows)
    depth = 0
    with suppress(LakehouseError, sqlglot.errors.SqlglotError):  # the caller then says what to keep
        for token in sqlglot.tokenize(parse.sql, dialect="spark"):
            depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
            if depth == 0 and token.token_type == TokenType.FROM:
                yield call(replace(parse, sql=f"{parse.sql[: token.start]}, {INPUT} {parse.sql[token.start :]}"), rows)
