"""`lh.by_row`: a function of one row at a time, with deduplication and expectations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from lakehouse.column_names import ROW_KEY
from lakehouse.declaring.code.user_code import ROWS, Logic, function_of, logic_of, named_tables, with_function
from lakehouse.declaring.options import Options, a_table, common, declaring, names
from lakehouse.declaring.screening import Expect, expectations
from lakehouse.declaring.table import Computed, Input, Keyed, Table, Timed, scans
from lakehouse.errors import DeclarationError
from lakehouse.plans.functions import ByChangedRow, ByRow


def by_row(
    name: str,
    table: Table,
    *,
    lookups: Mapping[str, Table] | None = None,
    dedupe_by: str | Sequence[str] = (),
    expect: Expect | None = None,
    unchecked: bool = False,
    **options: Unpack[Options],
) -> Callable[[Logic], Computed]:
    """Declares a table from a function that treats each row alone and keeps its event time.

    Args:
        name: "namespace.table".
        table: The input. Its rows are the function's first argument. If it is keyed, or has no event time, then so is
            this table, which takes no `dedupe_by` and has no partitions.
        lookups: Tables that the function takes by keyword, whole and as they are now.
        dedupe_by: Input rows equal in these columns and in event time count once: the first ingested.
        expect: SQL conditions on the function's output, by name. A row for which one is false or null
            goes to quarantine, unless the condition is wrapped in `lh.warn` or `lh.fail`.
        unchecked: Turns off the check that the code keeps its contract.
    """
    with declaring(name):
        table = a_table(table, "The input")
        fields = common(name, "by_row", options, table.grain, unchecked)
        tables = named_tables(lookups, "lookups", [ROWS])
        key, rules = names(dedupe_by, "dedupe_by"), expectations(expect)
        if key and not table.grain:
            raise DeclarationError(f"dedupe_by is for events, and the rows of {table.name} change. Use an lh.by_key.")

    def declare(logic: Logic) -> Computed:
        with declaring(name):
            function = function_of(logic, tables, takes_rows=True)
        own, inputs = with_function(fields, function), {ROWS: Input(table)}
        own |= {"event_time": table.event_time, "inputs": inputs, "lookups": tables}
        own |= {"expectations": rules, "has_quarantine": True}
        plan: dict[str, Any] = {"scans": scans(inputs), "function": function, "lookups": list(tables)}
        plan["event_time"] = table.event_time
        if table.grain:
            root = ByRow(**plan, dedupe_by=key, is_in_ingestion_order=table.is_in_ingestion_order)
            return Timed(**own, root=root, logic=(logic_of(function), sorted(key)))
        own |= {"root": ByChangedRow(**plan, input_key=table.row_key), "logic": (logic_of(function),)}
        return Keyed(**own, key=[ROW_KEY], has_hashed_key=len(table.row_key) != 1)

    return declare
