"""Lets `verify` compare metrics that come from sketches, which two computations never give byte for byte."""

from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.declaring.features.metrics import Metric, Percentile, sketch_of
from lakehouse.spark.columns import col
from lakehouse.spark.merges import KLL_SIZE

# The stored estimate and the one that it is compared with may each be off by the stated error.
_RANKS = 0.02
_AGREES = "within its error"


def comparable(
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
                bound = F.when(is_estimate, metric.result(name, beyond=ranks)).otherwise(metric.result(name))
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
