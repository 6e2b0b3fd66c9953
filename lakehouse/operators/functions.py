"""A user's function is called on the input rows that its contract says the wanted rows depend on."""

from functools import singledispatch

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import ROW_KEY
from lakehouse.declaring.code.carrying import carrying
from lakehouse.declaring.code.user_code import (
    ROWS,
    call,
    own_columns,
    place_of,
    require_columns,
    require_event_time,
    require_key,
    result_of,
)
from lakehouse.declaring.table import Frames, Output
from lakehouse.errors import LakehouseError
from lakehouse.operators.appends import Appends, on_append
from lakehouse.operators.changes import with_key
from lakehouse.operators.dedupe import first_copies, new_first_copies
from lakehouse.operators.rows import Rows, Wanted, rows_for_keys, rows_of
from lakehouse.plans.functions import Apply, ByChangedRow, ByKey, ByRow, ByTime
from lakehouse.plans.nodes import Node
from lakehouse.spark.columns import as_json, col, within
from lakehouse.spark.keys.sets import KeySet


@singledispatch
def code_on(node: Node, frames: Frames) -> DataFrame:
    """Calls a node's function or query on these frames, and does nothing else."""
    raise TypeError(f"{type(node).__name__} has no code of a user's")


def _checked(node: Apply, result: DataFrame) -> DataFrame:
    if node.event_time:
        require_event_time(result.schema, node.event_time, result_of(node.function))
    return result


def _with_lookups(node: Apply, rows: Rows, frames: dict[str, DataFrame]) -> Frames:
    return frames | {name: rows.new[name].all for name in node.lookups}


# By row


@code_on.register
def _call_by_row(node: ByRow, frames: Frames) -> DataFrame:
    return _checked(node, call(node.function, frames[ROWS], **own_columns(frames, node.lookups)))


@rows_of.register
def _rows_by_row(node: ByRow, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    distinct = first_copies(node, rows.of(node.scans[ROWS], is_new), rows.stretches)
    return code_on(node, {**rows.frames(is_new), ROWS: distinct})


@on_append.register
def _appended_by_row(node: ByRow, appends: Appends) -> Output:
    new = new_first_copies(node, appends)
    return Output(code_on(node, _with_lookups(node, appends.rows, {ROWS: new.rows})), outdated=new.outdated)


# By row, of rows that change


@with_key.register
def _with_row_key(node: ByChangedRow, rows: DataFrame) -> DataFrame:
    if len(node.input_key) == 1:  # A single column serves as it is, so that rows can be found by it.
        return rows.withColumn(ROW_KEY, col(node.input_key[0]))
    return rows.withColumn(ROW_KEY, F.xxhash64(as_json(*node.input_key or rows.columns)))


@code_on.register
def _call_by_changed_row(node: ByChangedRow, frames: Frames) -> DataFrame:
    return call(node.function, with_key(node, frames[ROWS]), **own_columns(frames, node.lookups))


@rows_of.register
def _rows_by_changed_row(node: ByChangedRow, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    return _carrying_key(node, with_key(node, rows.of(node.scans[ROWS], is_new)), rows)


@rows_for_keys.register
def _changed_rows_for_keys(node: ByChangedRow, rows: Rows, keys: KeySet) -> DataFrame:
    def find(listed: pa.Table) -> DataFrame | None:
        found = rows.new[ROWS].look_up(listed.rename_columns(list(node.input_key)))
        return None if found is None else with_key(node, found)

    own = keys.look_up(find) if len(node.input_key) == 1 else None
    return _carrying_key(node, keys.select(with_key(node, rows.new[ROWS].all)) if own is None else own, rows)


def _carrying_key(node: ByChangedRow, own: DataFrame, rows: Rows) -> DataFrame:
    lookups = own_columns(_with_lookups(node, rows, {}), node.lookups)
    if (result := carrying(ROW_KEY, node.function, own, **lookups)) is None:
        raise LakehouseError(
            f"The code at {place_of(node.function)} loses track of which row each of its rows came from. "
            f"Keep the column {ROW_KEY} in each of its selects."
        )
    return _checked(node, result)


# By key


@code_on.register
def _call_by_key(node: ByKey, frames: Frames) -> DataFrame:
    for name, scan in node.scans.items():
        require_key(frames[name].schema, node.by, "key", scan.table.name)
    result = call(node.function, **own_columns(frames, frames))
    require_columns(result.schema, node.by, "key", result_of(node.function))
    return _checked(node, result)


@rows_of.register
def _rows_by_key(node: ByKey, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    return code_on(node, rows.frames(is_new))


@rows_for_keys.register
def _rows_for_keys(node: ByKey, rows: Rows, keys: KeySet) -> DataFrame:
    inputs = {name: rows_for_keys(scan, rows, keys) for name, scan in node.scans.items()}
    return code_on(node, _with_lookups(node, rows, inputs))


# By time


@code_on.register
def _call_by_time(node: ByTime, frames: Frames) -> DataFrame:
    return _checked(node, call(node.function, **own_columns(frames, frames)))


@rows_of.register
def _rows_by_time(node: ByTime, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    """Outside the decided ranges its input was incomplete. A row without a time stays, for the write to refuse."""
    is_decided = within(node.event_time, rows.ranges & node.decided(rows.watermarks))
    return code_on(node, rows.frames(is_new)).where(is_decided | col(node.event_time).isNull())
