"""Asks Spark how it understands some code, without running it."""

from threading import Lock
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

_FIELDS_SHOWN = "spark.sql.debug.maxToStringFields"
_lock = Lock()


def no_rows(session: SparkSession, schema: StructType, mark: int) -> DataFrame:
    """An empty frame, which a plan shows as a range that starts at `mark`."""
    return session.range(mark, mark).select(*(F.lit(None).cast(field.dataType).alias(field.name) for field in schema))


def analyzed_plan(rows: DataFrame) -> str:
    # The public `explain` only prints, and the output of other threads would be caught with it.
    frame: Any = rows
    conf = rows.sparkSession.conf
    with _lock:
        usual = conf.get(_FIELDS_SHOWN) or "25"
        conf.set(_FIELDS_SHOWN, "100000")
        try:
            if "_jdf" in vars(frame):
                return str(frame._jdf.queryExecution().analyzed().toString())
            text: str = frame._explain_string(extended=True)
        finally:
            conf.set(_FIELDS_SHOWN, usual)
    analyzed = text.partition("== Analyzed Logical Plan ==\n")[2].partition("\n== Optimized Logical Plan ==")[0]
    return analyzed.partition("\n")[2]  # The first line lists the columns.
