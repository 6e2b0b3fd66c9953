"""Ways to make Spark compute an expression once, and plan it once."""

from collections.abc import Callable, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

_FEW_COLUMNS = 50


def once(value: Column) -> Column:
    """A generator, so that Spark cannot copy a costly expression into each one that uses it, or into a filter."""
    return F.explode(F.array(value))


def select_once(frame: DataFrame, columns: Sequence[Column | str]) -> DataFrame:
    """`once` for several columns."""
    return frame.select(F.struct(*columns).alias("_columns")).select(F.inline(F.array("_columns")))


def select_any(frame: DataFrame, columns: Sequence[Column | str]) -> DataFrame:
    """A plain `select` under a filter takes time in the square of its columns to plan, which a few do not notice."""
    return frame.select(*columns) if len(columns) <= _FEW_COLUMNS else select_once(frame, columns)


def let(value: Column, use: Callable[[Column], Column]) -> Column:
    """Computes `value` once within an expression, however often it is used."""
    return F.get(F.transform(F.array(value), lambda bound: use(bound)), 0)
