"""Looks a table's rows up by key, wherever that is possible and pays."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from threading import Lock

import pyarrow as pa
from cachetools import TTLCache
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.schema import Schema, index_by_id
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import UUIDType
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_type

from lakehouse.execution.context import Context
from lakehouse.execution.copies import search_copies
from lakehouse.execution.workers import require_not_stopped
from lakehouse.logs import log
from lakehouse.lookup.files import Column, nested_fields
from lakehouse.lookup.search import TOO_MANY, Keys, Search, Times
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.times import to_micros
from lakehouse.spark.failures import explain
from lakehouse.spark.keys.sets import FILE, POSITION, KeySet
from lakehouse.spark.keys.values import FEW_ROWS
from lakehouse.spark.types import readable_columns, to_spark
from lakehouse.storage.history.data_files import WithDeletes, files_with_deletes, may_have_any
from lakehouse.storage.history.state import TableState

# Spark takes what a look-up finds for small, and may broadcast it. So beyond these the table is scanned.
_MAX_ROWS, _MAX_BYTES = 2_000_000, 256 * 2**20
_MAX_FILES = 2000
_LEAST_BYTES_A_ROW = 40
_NEWEST_FORMAT = 2  # Later ones have defaults, deletion vectors and encryption.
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
    if not (snapshot and limits.cache_bytes) or state.iceberg.metadata.format_version > _NEWEST_FORMAT:
        return None
    if _weight((then := state.at(snapshot_id)).size, then.rows) < limits.scanned_bytes:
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
    specs = state.iceberg.specs().values()
    partitioned_by = {f.source_id for spec in specs for f in spec.fields if isinstance(f.transform, IdentityTransform)}
    known = _columns(state.iceberg.schema().model_dump_json(), frozenset(partitioned_by))

    def columns(names: Iterable[str]) -> list[Column] | None:
        found = [known.get(name) for name in dict.fromkeys(name.lower() for name in names)]
        return None if None in found else [column for column in found if column]

    by_key = by_time = None
    if keys is not None:
        key = columns(keys.column_names)
        if not key or len(key) < keys.num_columns or not all(map(_are_comparable, key, keys.schema.types)):
            return None
        by_key = Keys(key, keys)
    if within is not None:
        time = known.get((state.event_time or "").lower())
        if time is None or time.type != _TIMESTAMP:
            return None
        by_time = Times(time, [(to_micros(start), to_micros(end)) for start, end in within])
    if (wanted := columns(known if names is None else names)) is None:
        return None
    return Search(state.uuid, wanted, by_key, by_time, located, max_rows, _MAX_BYTES)


@lru_cache(256)
def _columns(schema_json: str, partitioned_by: frozenset[int]) -> dict[str, Column | None]:
    """Each column by its name in lower case. One that has a UUID is None, since Spark reads those as text."""
    schema, found = Schema.model_validate_json(schema_json), dict[str, Column | None]()
    for field, in_spark in zip(readable_columns(schema), to_spark(schema), strict=True):
        has_uuid = any(isinstance(part.field_type, UUIDType) for part in index_by_id(Schema(field)).values())
        nested = list(nested_fields(schema_to_pyarrow(field.field_type)))
        # A file may leave out a column that its partition tells.
        is_null_if_absent = field.field_id not in partitioned_by and field.initial_default is None
        column = Column(field.field_id, in_spark.name, to_arrow_type(in_spark.dataType), nested, is_null_if_absent)
        found[in_spark.name.lower()] = None if has_uuid else column
    return found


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
