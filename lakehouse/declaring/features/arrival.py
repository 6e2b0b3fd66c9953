"""The order of arrival, which decides among rows of one event time."""

from collections.abc import Collection

from pyspark.sql import Column
from pyspark.sql import functions as F

from lakehouse.spark.columns import SEQUENCE, col


def arrival(columns: Collection[str], name: str = SEQUENCE) -> Column:
    """Null if the table has no such order, so that all its rows tie."""
    return col(name) if name in columns else F.lit(None).cast("bigint")
