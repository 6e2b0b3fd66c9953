"""Tests event times for a table that may take the rows which have none."""

from pyspark.sql import Column

from lakehouse.planning.ranges import UNDATED, Ranges
from lakehouse.spark.columns import col, within


def lies_within(name: str, ranges: Ranges, *, with_undated: bool, zoneless: bool = False) -> Column:
    """Like `within`. With `with_undated`, a null is taken to lie at `UNDATED`, and the test is never null."""
    is_within = within(name, ranges, zoneless=zoneless)
    if not with_undated:
        return is_within
    return is_within | col(name).isNull() if ranges.overlaps(UNDATED) else is_within & col(name).isNotNull()
