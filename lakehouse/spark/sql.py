"""Runs SQL text over frames."""

from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from lakehouse.column_names import quote


def run_sql(session: SparkSession, sql: str, frames: Mapping[str, DataFrame]) -> DataFrame:
    """The frames' names are visible only inside this query, so other queries may use them at the same time."""
    if not frames:
        return session.sql(sql)
    views = ", ".join(f"{quote(name)} AS (SELECT * FROM {{frame{i}}})" for i, name in enumerate(frames))
    text = sql.strip().rstrip(";").replace("{", "{{").replace("}", "}}")
    arguments: dict[str, Any] = {f"frame{i}": frame for i, frame in enumerate(frames.values())}
    # A classic session would look the frames' views up again to write the query itself, and they are gone by then.
    result = session.sql(f"WITH {views} SELECT * FROM ({text}\n)", **arguments).select("*")
    # Through Spark Connect, a checkpoint is freed once Python no longer refers to it, and this plan would not.
    if plan := vars(result).get("_plan"):
        plan.lakehouse_reads = arguments
    return result
