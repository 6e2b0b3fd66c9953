"""Calls users' functions, and checks frames against the columns that a declaration names."""

import traceback
from collections.abc import Callable, Iterable

from pyspark.sql import DataFrame
from pyspark.sql.types import StructType, TimestampType

from lakehouse.errors import LakehouseError
from lakehouse.kinds.declaring import did_you_mean
from lakehouse.spark.failures import explain


def call(function: Callable[..., DataFrame], *rows: DataFrame, **lookups: DataFrame) -> DataFrame:
    """A fault names the user's file and line."""
    code = getattr(function, "__code__", None)
    place = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)
    try:
        result: object = function(*rows, **lookups)
        if isinstance(result, DataFrame):
            _ = result.schema  # Spark Connect finds a wrong column only now
            return result
    except Exception as error:
        for frame in traceback.extract_tb(error.__traceback__):
            if code and frame.filename == code.co_filename:
                place = f"{frame.filename}:{frame.lineno}"
        raise LakehouseError(f"{place}: {explain(error)}") from error
    raise LakehouseError(f"{place}: the function returned {type(result).__name__}. Return a DataFrame.")


def require_columns(schema: StructType, wanted: Iterable[str], what: str, where: str) -> None:
    for name in wanted:
        if name not in schema.names:
            raise LakehouseError(
                f"{what} names {name}, which is not a column of {where}.{did_you_mean(name, schema.names)}"
            )


def require_event_time(schema: StructType, name: str, where: str) -> None:
    require_columns(schema, [name], "The event time", where)
    if not isinstance(type_ := schema[name].dataType, TimestampType):
        raise LakehouseError(
            f"The event time {name} is of type {type_.simpleString()} in {where}. Make it a timestamp."
        )
