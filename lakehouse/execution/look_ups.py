"""Looks a table's rows up by key, wherever that is possible and pays."""

from collections.abc import Sequence
from functools import partial
from threading import Lock

import pyarrow as pa
from cachetools import TTLCache
from pyiceberg.manifest import DataFileContent, FileFormat
from pyspark.sql import DataFrame

from lakehouse.execution.columns import decodable
from lakehouse.execution.context import Context
from lakehouse.execution.copies import search_copies
from lakehouse.execution.workers import require_not_stopped
from lakehouse.logs import log
from lakehouse.lookup.files import Column
from lakehouse.lookup.search import TOO_MANY, Keys, Search, Times
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.times import to_micros
from lakehouse.spark.failures import explain
from lakehouse.spark.keys.sets import FILE, POSITION, KeySet
from lakehouse.spark.keys.values import FEW_ROWS
from lakehouse.storage.history.data_files import WithDeletes, files_with_deletes, may_have_any
from lakehouse.storage.history.state import TableState

# Spark takes what a look-up finds for small, and may broadcast it. So beyond these the table is scanned.
_MAX_ROWS, _MAX_BYTES = 2_000_000, 256 * 2**20
_MAX_FILES = 2000
_LEAST_BYTES_A_ROW = 40
_TIMESTAMP = pa.timestamp("us", "UTC")

# A look-up that has failed, or found no room, would do so again in the next batch.
_failed: TTLCache[tuple[object, ...], bool] = TTLCache(4096, ttl=600)
_lock = Lock()


def look_up(
    context: Context,
    state: TableState,
    snapshot_id: int | None,
    keys: pa.Table | None,
    *,
    within: Ranges | None = None,
    columns: Sequence[str] | None = None,
    located: bool = False,
) -> DataFrame | None:
    """A snapshot's rows that have one of the `keys` and an event time `within`. None means: scan the table.

    The rows are in the table's current `columns`, by default all. `located` adds `FILE` and `POSITION`.
    """
    limits, snapshot = context.limits, state.snapshot(snapshot_id)
    if not (snapshot and limits.cache_bytes):
        return None
    if _weight((then := state.at(snapshot_id)).size, then.rows) < limits.scanned_bytes or decodable(state, ()) is None:
        return None
    files = files_with_deletes(state, snapshot, ALL_TIME if within is None else within)
    size, rows = sum(f.data.file_size_in_bytes for f in files), sum(f.data.record_count for f in files)
    max_rows = min(_MAX_ROWS, max(FEW_ROWS, rows // 4))
    if not files or _weight(size, rows) < limits.scanned_bytes or (keys is not None and len(keys) > max_rows):
        return None
    if (search := _search(state, keys, within, columns, located, max_rows)) is None:
        return None
    searched = _with_any(search.keys, files) if search.keys else files
    if len(searched) > _MAX_FILES or not all(map(_can_be_read, searched)):
        return None
    return _found(context, state, search, searched, files)


def rows_of_keys(
    context: Context, state: TableState, keys: KeySet, *, located: bool, columns: Sequence[str] | None = None
) -> DataFrame:
    """A table's rows that have one of the `keys`, looked up or else scanned. Spark keeps them for the batch."""
    found = keys.look_up(partial(look_up, context, state, state.head_id, columns=columns, located=located))
    if found is not None:
        return found
    rows = keys.select(context.spark.at(state.iceberg, state.head_id, located=located))
    return rows.localCheckpoint(eager=False)


def _weight(size: int, rows: int) -> int:
    """A narrow row takes longer to scan than its few bytes suggest."""
    return max(size, rows * _LEAST_BYTES_A_ROW)


def _search(
    state: TableState,
    keys: pa.Table | None,
    within: Ranges | None,
    names: Sequence[str] | None,
    located: bool,
    max_rows: int,
) -> Search | None:
    """Returns None if a column cannot be decoded, or compared with what is asked of it."""
    by_key = by_time = None
    if keys is not None:
        key = decodable(state, keys.column_names)
        if not key or len(key) < keys.num_columns or not all(map(_are_comparable, key, keys.schema.types)):
            return None
        by_key = Keys(key, keys)
    if within is not None:
        time = decodable(state, [state.event_time or ""])
        if not time or time[0].type != _TIMESTAMP:
            return None
        by_time = Times(time[0], [(to_micros(start), to_micros(end)) for start, end in within])
    if (wanted := decodable(state, names)) is None:
        return None
    return Search(state.uuid, wanted, by_key, by_time, located, max_rows, _MAX_BYTES)


def _are_comparable(column: Column, wanted: pa.DataType) -> bool:
    if pa.types.is_integer(stored := column.type):
        return bool(pa.types.is_integer(wanted))
    if pa.types.is_decimal(stored):
        return bool(pa.types.is_decimal(wanted) and wanted.scale == stored.scale)
    if stored == pa.string():
        return wanted in (pa.string(), pa.large_string())
    return bool(stored == wanted) and stored in (pa.date32(), _TIMESTAMP)


def _with_any(keys: Keys, files: list[WithDeletes]) -> list[WithDeletes]:
    for column, values in zip(keys.columns, keys.values.columns, strict=True):
        may_have = may_have_any(column.id, values)
        files = [file for file in files if may_have(file.data)]
    return files


def _can_be_read(file: WithDeletes) -> bool:
    are_positions = all(delete.content == DataFileContent.POSITION_DELETES for delete in file.deletes)
    return are_positions and all(each.file_format == FileFormat.PARQUET for each in (file.data, *file.deletes))


def _found(
    context: Context, state: TableState, search: Search, searched: Sequence[WithDeletes], live: Sequence[WithDeletes]
) -> DataFrame | None:
    """Runs the search, in one Spark job that keeps the rows and gives each task's report."""
    attempt = (search.table, search.keys and tuple(c.id for c in search.keys.columns), *(c.id for c in search.columns))
    with _lock:
        if attempt in _failed:
            return None
    try:
        found = search_copies(context, state, search, searched, live).localCheckpoint(eager=False)
        reports = found.where("report IS NOT NULL").select("report.*").collect()
        reason = next((report.reason for report in reports if report.reason), "")
    except Exception as error:  # Such as an executor without PyArrow. If Spark itself is lost, the scan will say so.
        require_not_stopped()
        reason = explain(error)
    if reason and reason != TOO_MANY:
        log.warning("%s is scanned, because its rows cannot be looked up: %s", state.name, reason)
        with _lock:
            _failed[attempt] = True
    if reason or (rows := sum(r.rows for r in reports)) > search.max_rows or sum(r.bytes for r in reports) > _MAX_BYTES:
        log.debug("%s is scanned, because %s.", state.name, reason or TOO_MANY)
        return None
    names = [*(column.name for column in search.columns), *([FILE, POSITION] if search.is_located else [])]
    found = found.where("report IS NULL").drop("report").toDF(*names)
    return found.coalesce(1) if rows <= FEW_ROWS else found
