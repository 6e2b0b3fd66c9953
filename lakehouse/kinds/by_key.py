"""`lh.by_key`: joins and aggregates over all time, computed again for each key whose input changes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Unpack

from lakehouse.declaring.code.user_code import Logic, function_of, logic_of, named_tables, with_function
from lakehouse.declaring.options import Options, common, declaring, names, optional_column
from lakehouse.declaring.table import Computed, Input, Keyed, Table, scans
from lakehouse.errors import DeclarationError
from lakehouse.plans.functions import ByKey

_ONE_ROW_A_KEY = ("latest", "reference", "mirror")


def by_key(
    name: str,
    *,
    inputs: Mapping[str, Table],
    key: str | Sequence[str],
    lookups: Mapping[str, Table] | None = None,
    event_time: str | None = None,
    unchecked: bool = False,
    **options: Unpack[Options],
) -> Callable[[Logic], Computed]:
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

    def declare(logic: Logic) -> Computed:
        with declaring(name):
            function = function_of(logic, [*reads, *tables])
        unique = {
            alias: read.row_key for alias, (read, _) in reads.items() if read.kind in _ONE_ROW_A_KEY and read.row_key
        }
        root = ByKey(
            scans=scans(reads), function=function, lookups=list(tables), event_time=time, by=columns, unique_keys=unique
        )
        own = with_function(fields, function)
        own |= {"root": root, "logic": (logic_of(function),)}
        return Keyed(**own, event_time=time, inputs=reads, lookups=tables, key=columns, reads_undated_rows=True)

    return declare
