"""Tells which of a source's declared columns each result of its `parse` comes from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from lakehouse.contracts.operators import FIRST_MARK, parse_plan
from lakehouse.spark.plans import analyzed_plan, no_rows

Records = Callable[[StructType], DataFrame]


class Inputs(NamedTuple):
    names: frozenset[str]
    is_copy: bool
    """Whether the result is the only one of those columns, unchanged."""


def lineage(code: Callable[[Records], DataFrame], spark: SparkSession, declared: Sequence[str]) -> dict[str, Inputs]:
    """A result whose origin Spark's plan does not show is taken to come from every column."""
    result = code(lambda schema: no_rows(spark, schema, FIRST_MARK))
    plan, found = parse_plan(analyzed_plan(result)), {}
    for name in result.columns:
        text = plan.output(name)
        names = frozenset(each for each in declared if f"<{each.lower()}>" in text or "?" in text)
        found[name] = Inputs(names, any(text == f"<{each.lower()}>" for each in names))
    return found
