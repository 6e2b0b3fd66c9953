"""Tests event times for a table that may take the rows which have none."""

from pyspark.sql import Column

from lakehouse.planning.ranges import ALL_TIME, UNDATED, Ranges
from lakehouse.spark.columns import col, within


def lies_within(name: str, ranges: Ranges, *, with_undated: bool, zoneless: bool = False) -> Column:
    """Like `within`. With `with_undated`, a null or a time outside `ALL_TIME` lies at `UNDATED`."""
    is_within = within(name, ranges, zoneless=zoneless)
    if not with_undated:
        return is_within
    if not ranges.overlaps(UNDATED):
        return is_within & col(name).isNotNull()
    return is_within | col(name).isNull() | ~within(name, ALL_TIME, zoneless=zoneless)
