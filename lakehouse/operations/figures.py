"""The headline numbers of a table's partitions, such as an hour's take rate over all titles."""

import math
from datetime import datetime
from decimal import Decimal

from pyspark.sql import functions as F

from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.operators.tumbling import figures
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.times import from_micros
from lakehouse.plans.tumbling import TumblingMetrics
from lakehouse.runtime.families.frames import cut
from lakehouse.spark.columns import col
from lakehouse.storage.history.state import TableState


def figures_of(
    context: Context, table: Table, state: TableState, ranges: Ranges
) -> dict[datetime, dict[str, int | float]]:
    """Returns the figures by the start of each partition. Most kinds have none, and then nothing is read."""
    if not (isinstance(plan := table.root, TumblingMetrics) and plan.has_figures and ranges and state.rows):
        return {}
    rows = cut(context.spark.at(state.iceberg, state.head_id), state, ranges).coalesce(1)
    start = F.unix_micros(F.date_trunc(str(table.grain), col(plan.event_time))).alias("_start")
    return {
        from_micros(row["_start"]): {
            name: value if type(value) is int else float(value)
            for name, value in row.asDict().items()
            if name != "_start" and isinstance(value, int | float | Decimal) and math.isfinite(value)
        }
        for row in figures(plan, rows, start).collect()
    }
