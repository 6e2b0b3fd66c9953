"""`lh.by_time`: any Spark code, over ranges of event time that are complete."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Unpack

from lakehouse.contracts.times import EventTime
from lakehouse.declaring.code.user_code import Logic, function_of, logic_of, named_tables, with_function
from lakehouse.declaring.options import Options, a_stream, common, declaring, names
from lakehouse.declaring.table import Computed, Input, Table, Timed, scans
from lakehouse.errors import DeclarationError
from lakehouse.planning.reach import Reach
from lakehouse.planning.times import TICK, Duration, parse_duration
from lakehouse.plans.functions import ByTime
from lakehouse.plans.tumbling import TumblingMetrics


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
) -> Callable[[Logic], Computed]:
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

    def declare(logic: Logic) -> Computed:
        with declaring(name):
            function = function_of(logic, [*inputs, *tables])
        reads = {alias: Input(table, reach) for alias, table in inputs.items()}
        times = {alias: EventTime(table.event_time or "", _step_of(table)) for alias, table in inputs.items()}
        root = ByTime(
            scans=scans(reads), function=function, lookups=list(tables), event_time=time, reach=reach, times=times
        )
        own = with_function(fields, function)
        return Timed(**own, event_time=time, inputs=reads, lookups=tables, root=root, logic=(logic_of(function),))

    return declare


def _step_of(table: Table) -> timedelta:
    """The length of which all its event times are multiples."""
    return table.root.windows.after if isinstance(table.root, TumblingMetrics) and not table.root.windows.zone else TICK
