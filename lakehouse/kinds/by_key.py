"""`lh.by_key`: joins and aggregates over all time, computed again for each key whose input changes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from lakehouse.contracts.findings import Finding
from lakehouse.contracts.keys import check_keys
from lakehouse.contracts.operators import Plan
from lakehouse.declaring.code.user_code import (
    Function,
    Logic,
    call,
    function_of,
    logic_of,
    named_tables,
    own_columns,
    require_columns,
    require_event_time,
    require_key,
    result_of,
    with_function,
)
from lakehouse.declaring.options import Options, common, declaring, names, optional_column
from lakehouse.declaring.table import Frames, Input, Keyed, Naming, Output, Table
from lakehouse.errors import DeclarationError
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.spark.columns import col, union
from lakehouse.spark.keys.sets import split_keys, with_keys

_ONE_ROW_A_KEY = ("latest", "reference")


def by_key(
    name: str,
    *,
    inputs: Mapping[str, Table],
    key: str | Sequence[str],
    lookups: Mapping[str, Table] | None = None,
    event_time: str | None = None,
    unchecked: bool = False,
    **options: Unpack[Options],
) -> Callable[[Logic], "ByKey"]:
    """Declares a table whose rows for a key depend only on the input rows with that key.

    Args:
        inputs: Any tables, which the function takes by keyword. Their rows may be updated or deleted.
        key: Columns that every input and the output have. A key may have any number of output rows.
        lookups: Tables that the function takes by keyword, whole and as they are now.
        event_time: A timestamp column of the output, by which tables with event time can read this one.
        unchecked: Turns off the check that the code keeps its contract.
    """
    with declaring(name):
        if not (reads := {alias: Input(table) for alias, table in named_tables(inputs, "inputs").items()}):
            raise DeclarationError('inputs is empty. Write it as {"orders": orders}.')
        for table, _ in reads.values():
            if table.retention:
                raise DeclarationError(
                    f"It reads all history, and {table.name} has a retention. "
                    "Read an lh.aggregate or an lh.latest of that table instead, which keeps its rows."
                )
        fields, tables = common(name, "by_key", options, None, unchecked), named_tables(lookups, "lookups", inputs)
        columns, time = names(key, "key", required=True), optional_column(event_time, "event_time")

    def declare(logic: Logic) -> ByKey:
        with declaring(name):
            function = function_of(logic, [*reads, *tables])
        own = with_function(fields, function)
        return ByKey(**own, event_time=time, inputs=reads, lookups=tables, function=function, key=columns)

    return declare


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ByKey(Keyed):
    function: Function

    reads_undated_rows = True
    finds_input_by_key = True

    def __call__(self, *args: DataFrame, **kwargs: DataFrame) -> DataFrame:
        return self.function(*args, **kwargs)

    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        for alias, input_ in self.inputs.items():
            require_key(frames[alias].schema, self.key, "key", input_.table.name)
        rows = call(self.function, **own_columns(frames, [*self.inputs, *self.lookups]))
        require_columns(rows.schema, self.key, "key", result_of(self.function))
        if self.event_time:
            require_event_time(rows.schema, self.event_time, result_of(self.function))
        return Output(rows)

    def pieces(self, frames: Frames, watermarks: Watermarks) -> list[DataFrame]:
        keys = union(frames[alias].select(*map(col, self.key)) for alias in self.inputs).distinct()
        pieces = []
        for group in split_keys(keys, self.key):
            cut = {alias: with_keys(frames[alias], group) for alias in self.inputs}
            # Spark fails on a correlated subquery in a frame that one plan has twice.
            rows = self.batch({**frames, **cut}, watermarks).rows.localCheckpoint()
            pieces.append(with_keys(rows, group))
        return pieces

    def code_on(self, frames: Frames, records: Callable[[StructType], DataFrame]) -> DataFrame:
        return self.batch(frames, {}).rows

    def breaches(self, plan: Plan) -> Iterable[Finding]:
        unique = {alias: read.row_key for alias, (read, _) in self.inputs.items() if read.kind in _ONE_ROW_A_KEY}
        return check_keys(plan, self.key, unique)

    @property
    def contract(self) -> str:
        return (
            f"The rows for a key may depend only on input rows with the same {', '.join(self.key)}, and must keep it. "
            "Group, join and partition windows by the key."
        )

    def _shape(self, named: Naming) -> dict[str, object]:
        time = {"event_time": self.event_time} if self.event_time else {}
        return {"kind": self.kind, "key": sorted(self.key), **time}

    def _logic(self) -> tuple[object, ...]:
        return (logic_of(self.function),)
