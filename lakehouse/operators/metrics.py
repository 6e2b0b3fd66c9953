"""Checks a metric against its table, and lets `verify` compare those that come from sketches."""

from collections.abc import Mapping, Sequence
from functools import singledispatch

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType

from lakehouse.declaring.code.user_code import require_columns, require_key
from lakehouse.declaring.fragments import require_repeatable_over
from lakehouse.declaring.table import Output
from lakehouse.errors import Misfit
from lakehouse.plans.merges import KLL_SIZE
from lakehouse.plans.metrics import Metric, Percentile, sketch_of
from lakehouse.plans.roots import Root
from lakehouse.spark.columns import col

# The stored estimate and the one that it is compared with may each be off by the stated error.
_RANKS = 0.02
_AGREES = "within its error"


def typed(metric: Metric, rows: DataFrame) -> Metric:
    """Checks its column against those of its table, and returns a copy that knows the type."""
    require_repeatable_over(rows, metric.where)
    if metric.column is None:
        return metric
    schema, table = rows.schema, metric.table.name
    require_columns(schema, [metric.column], "A metric", table)
    type_, takes = schema[metric.column].dataType, "anything" if metric.rolls_up else metric.takes
    if takes == "a key":
        require_key(schema, [metric.column], f"lh.{metric.function}", table)
    is_number = isinstance(type_, NumericType) or (takes, type_.simpleString()) == ("a number or text", "string")
    if takes.startswith("a number") and not is_number:
        raise Misfit(
            f"lh.{metric.function} takes a number, and {metric.column} is of type {type_.simpleString()} in {table}. "
            "Cast it in a table before this one."
        )
    return metric.given(dict(rows.dtypes))


@singledispatch
def comparable(root: Root, stored: DataFrame, expected: Output) -> tuple[DataFrame, DataFrame]:
    """The stored rows and those of the batch query, in a form in which `verify` can require them to be equal."""
    return stored, expected.rows


def within_errors(
    stored: DataFrame, expected: DataFrame, metrics: Mapping[str, Metric], same: Sequence[str]
) -> tuple[DataFrame, DataFrame]:
    """Drops the sketches, and replaces each percentile that is within its error by a text that says so.

    `expected` has the sketches. Its rows that are equal in the columns `same` have equal metrics.
    """
    if percentiles := {name: metric for name, metric in metrics.items() if isinstance(metric, Percentile)}:
        bounds = [col(name).alias(f"_same{index}") for index, name in enumerate(same)]
        for index, (name, metric) in enumerate(percentiles.items()):
            is_estimate = F.kll_sketch_get_n_double(col(sketch_of(name))) > KLL_SIZE
            for edge, ranks in (("low", -_RANKS), ("high", _RANKS)):
                bound = F.when(is_estimate, F.expr(metric.result(name, beyond=ranks))).otherwise(
                    F.expr(metric.result(name))
                )
                bounds.append(bound.alias(f"_{edge}{index}"))
        limits = expected.select(*bounds)
        limits = limits.dropDuplicates(limits.columns[: len(same)])
        on = [col(name).eqNullSafe(F.col(f"_same{index}")) for index, name in enumerate(same)]
        verdicts = {
            name: F.when(col(name).between(F.col(f"_low{i}"), F.col(f"_high{i}")), _AGREES).otherwise(
                col(name).cast("string")
            )
            for i, name in enumerate(percentiles)
        }
        stored = stored.join(limits, on, "left").withColumns(verdicts).drop(*limits.columns)
        expected = expected.withColumns({name: F.when(col(name).isNotNull(), _AGREES) for name in percentiles})
    sketches = [sketch_of(name) for name in metrics]
    return stored.drop(*sketches), expected.drop(*sketches)
