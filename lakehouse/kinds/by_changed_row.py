"""`lh.by_row` over a table whose rows change. Each row keeps the key of the one that it came from, in `_row_key`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.contracts.findings import Finding
from lakehouse.contracts.operators import Plan
from lakehouse.contracts.rows import check_rows
from lakehouse.declaring.code.carrying import carrying
from lakehouse.declaring.code.user_code import (
    ROWS,
    Function,
    call,
    logic_of,
    own_columns,
    place_of,
    require_event_time,
    result_of,
)
from lakehouse.declaring.screening import judged
from lakehouse.declaring.table import Frames, Keyed, Naming, Output
from lakehouse.errors import LakehouseError
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.spark.columns import ROW_KEY, as_json, col
from lakehouse.spark.keys.sets import split_keys


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ByChangedRow(Keyed):
    function: Function
    input_key: Sequence[str]
    """The input's key. If it has none, all its columns serve."""

    passes_added_columns = True

    def __call__(self, *args: DataFrame, **kwargs: DataFrame) -> DataFrame:
        return self.function(*args, **kwargs)

    @property
    def has_hashed_key(self) -> bool:
        return len(self.input_key) != 1

    def with_key(self, rows: DataFrame) -> DataFrame:
        # A single column serves as it is, so that files can be skipped by it.
        key = F.xxhash64(as_json(*self.input_key or rows.columns)) if self.has_hashed_key else col(self.input_key[0])
        return rows.withColumn(ROW_KEY, key)

    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        rows = frames[ROWS] if ROW_KEY in frames[ROWS].columns else self.with_key(frames[ROWS])
        if (result := carrying(ROW_KEY, self.function, rows, **own_columns(frames, self.lookups))) is None:
            raise LakehouseError(
                f"The code at {place_of(self.function)} loses track of which row each of its rows came from. "
                f"Keep the column {ROW_KEY} in each of its selects."
            )
        if self.event_time:
            require_event_time(result.schema, self.event_time, result_of(self.function))
        if not self.expectations:
            return Output(result)
        return Output(judged(result, self.expectations, self.inputs[ROWS].table.name, self.event_time, [ROW_KEY]))

    def pieces(self, frames: Frames, watermarks: Watermarks) -> list[DataFrame]:
        groups = split_keys(frames[ROWS], frames[ROWS].columns)
        return [self.batch({**frames, ROWS: group}, watermarks).rows for group in groups]

    def code_on(self, frames: Frames, records: Callable[[StructType], DataFrame]) -> DataFrame:
        return call(self.function, self.with_key(frames[ROWS]), **own_columns(frames, self.lookups))

    def breaches(self, plan: Plan) -> Iterable[Finding]:
        return check_rows(plan, [self.input_key, [ROW_KEY]])

    @property
    def contract(self) -> str:
        return "A by_row function must treat each row alone. For windows, ranks and aggregates use lh.by_key."

    def _shape(self, named: Naming) -> dict[str, object]:
        return {"kind": self.kind, "input's key": list(self.input_key), "event_time": self.event_time}

    def _logic(self) -> tuple[object, ...]:
        return (logic_of(self.function),)
