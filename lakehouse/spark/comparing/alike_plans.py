"""Asks Spark whether two frames are computed alike, without running either."""

import re
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from lakehouse.spark.plans import optimized_plan

# Spark numbers its columns, and PySpark the variables of lambdas.
_NUMBERED = re.compile(r"(?:\b[xyz]_\d+|\b_common_expr_\d+)?#\d+")


def unknown(name: str) -> Column:
    """A value of which the optimizer knows only that it is this one. It cannot be computed."""
    return F.raise_error(F.concat(F.lit(name), "id"))


def with_unknowns(session: SparkSession, columns: Sequence[Column]) -> DataFrame:
    """A frame of many rows, since the optimizer would make use of knowing that there is one, or none."""
    return session.range(1000).select(*columns)


def are_alike(one: DataFrame, other: DataFrame) -> bool:
    """If not, they may still have the same rows."""
    return _renumbered(optimized_plan(one)) == _renumbered(optimized_plan(other))


def _renumbered(plan: str) -> str:
    numbers: dict[str, int] = {}
    return _NUMBERED.sub(lambda found: f"#{numbers.setdefault(found[0], len(numbers))}", plan)
