"""`lh.by_time`: any Spark code, over ranges of event time that are complete."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from typing import Unpack

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.contracts.findings import Finding
from lakehouse.contracts.operators import Plan
from lakehouse.contracts.times import EventTime, check_times
from lakehouse.declaring.code.user_code import (
    Function,
    Logic,
    call,
    function_of,
    logic_of,
    named_tables,
    own_columns,
    require_event_time,
    result_of,
    with_function,
)
from lakehouse.declaring.held import Held
from lakehouse.declaring.options import Options, a_stream, common, declaring, micros, names
from lakehouse.declaring.table import Frames, Input, Naming, Output, Table
from lakehouse.errors import DeclarationError
from lakehouse.kinds.aggregate import Aggregate
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.reach import Reach
from lakehouse.planning.times import EARLIEST, LATEST, TICK, Duration, from_micros, parse_duration
from lakehouse.spark.columns import col, within

_CHECKED_TIMES = 6


def by_time(
    name: str,
    *,
    inputs: Mapping[str, Table],
    before: Duration = "0s",
    after: Duration = "0s",
    event_time: str | None = None,
    lookups: Mapping[str, Table] | None = None,
    unchecked: bool = False,
    **options: Unpack[Options],
) -> Callable[[Logic], "ByTime"]:
    """Declares a table whose rows at time t depend only on input from `before` t to `after` t, ends included.

    A row is written once the watermark has passed all that it can depend on.

    Args:
        inputs: Tables with event time, which the function takes by keyword.
        event_time: The timestamp column of the output. By default it has the name of the first input's.
        lookups: Tables that the function takes by keyword, whole and as they are now.
        unchecked: Turns off the check that the code keeps its contract.
    """
    with declaring(name):
        streams = [a_stream(table, f"The input {alias}") for alias, table in named_tables(inputs, "inputs").items()]
        if not streams:
            raise DeclarationError('inputs is empty. Write it as {"orders": orders}.')
        (time,) = names([streams[0][1] if event_time is None else event_time], "event_time")
        fields, tables = (
            common(name, "by_time", options, streams[0][2], unchecked),
            named_tables(lookups, "lookups", inputs),
        )
        reach = Reach(parse_duration(before, "before"), parse_duration(after, "after"))

    def declare(logic: Logic) -> ByTime:
        with declaring(name):
            function = function_of(logic, [*inputs, *tables])
        own = with_function(fields, function)
        reads = {alias: Input(table, reach) for alias, table in inputs.items()}
        return ByTime(**own, event_time=time, inputs=reads, lookups=tables, function=function, reach=reach)

    return declare


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ByTime(Held):
    function: Function
    reach: Reach

    def __call__(self, *args: DataFrame, **kwargs: DataFrame) -> DataFrame:
        return self.function(*args, **kwargs)

    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        """Runs the function, and keeps the decided rows within `ranges`. Outside them its input was incomplete."""
        rows = self._called(frames)
        # A row without a time stays, for the write to refuse.
        wanted = within(self.event_time, ranges & self.decided(watermarks)) | col(self.event_time).isNull()
        return Output(rows.where(wanted))

    def pieces(self, frames: Frames, watermarks: Watermarks) -> list[DataFrame]:
        """Computes a sample of the output's times one by one, each from exactly the input that it may depend on."""
        whole = self.batch(frames, watermarks).rows
        times = sorted(
            row[0] for row in whole.select(F.unix_micros(col(self.event_time))).dropna().distinct().collect()
        )
        spread = {times[i * (len(times) - 1) // (_CHECKED_TIMES - 1)] for i in range(_CHECKED_TIMES) if times}
        edges = sorted(
            {EARLIEST, LATEST, *(from_micros(time) + nudge for time in spread for nudge in (0 * TICK, TICK))}
        )
        pieces = []
        for ranges in (Ranges([pair]) for pair in pairwise(edges)):
            needed = self.reach.needed(ranges)
            cut = {
                alias: frames[alias].where(within(t.event_time or "", needed)) for alias, (t, _) in self.inputs.items()
            }
            pieces.append(self.batch({**frames, **cut}, watermarks, ranges).rows)
        return pieces

    def code_on(self, frames: Frames, records: Callable[[StructType], DataFrame]) -> DataFrame:
        return self._called(frames)

    def breaches(self, plan: Plan) -> Iterable[Finding]:
        times = {alias: EventTime(read.event_time or "", _step_of(read)) for alias, (read, _) in self.inputs.items()}
        return check_times(plan, self.reach, times, self.event_time)

    @property
    def contract(self) -> str:
        return (
            "A row at time t may depend only on input from `before` t to `after` t. "
            "Widen before= or after=, or bound how far the code looks."
        )

    def _called(self, frames: Frames) -> DataFrame:
        rows = call(self.function, **own_columns(frames, self.reads))
        require_event_time(rows.schema, self.event_time, result_of(self.function))
        return rows

    def _shape(self, named: Naming) -> dict[str, object]:
        return {"kind": self.kind, "before": micros(self.reach.before), "after": micros(self.reach.after)}

    def _logic(self) -> tuple[object, ...]:
        return (logic_of(self.function),)


def _step_of(table: Table) -> timedelta:
    """The length of which all its event times are multiples."""
    return table.windows.after if isinstance(table, Aggregate) and not table.windows.zone else TICK
