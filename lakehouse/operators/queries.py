"""A user's query. All its rows come from its own text, and its changes from the operators that the text is cut into."""

from dataclasses import dataclass
from datetime import datetime

from pyspark.sql import DataFrame

from lakehouse.declaring.code.statement import QueryCode
from lakehouse.declaring.code.user_code import require_event_time
from lakehouse.declaring.table import Frames
from lakehouse.operators.functions import code_on
from lakehouse.operators.rows import Rows, Wanted, rows_of
from lakehouse.plans.roots import Root


@dataclass(frozen=True, eq=False, kw_only=True)
class Query(Root):
    """Its tree depends on the columns of its inputs, and so is made when a batch knows those."""

    statement: QueryCode
    event_time: str | None

    def sees(self, input_: str, column: str) -> bool:
        return self.statement.sees(column)


@code_on.register
def _run(query: Query, frames: Frames, now: datetime | None = None) -> DataFrame:
    rows = query.statement.run(frames, now)
    if query.event_time:
        require_event_time(rows.schema, query.event_time, "the query's result")
    return rows


@rows_of.register
def _rows(query: Query, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    return _run(query, rows.frames(is_new), rows.time(is_new))
