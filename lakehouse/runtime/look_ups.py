"""Has Spark's executors look rows up in their copies of a table's files, wherever that is possible and pays."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from threading import Lock

import pyarrow as pa
from cachetools import TTLCache
from pyiceberg.io.pyarrow import PyArrowFileIO, schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema, index_by_id
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import UUIDType
from pyspark import cloudpickle
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type

from lakehouse import lookup
from lakehouse.home import cache_folder
from lakehouse.logs import log
from lakehouse.lookup.cache import Cache
from lakehouse.lookup.files import Column, File, nested_fields
from lakehouse.lookup.search import TOO_MANY, Keys, Search, Times
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.times import to_micros
from lakehouse.runtime.context import Context
from lakehouse.runtime.workers import require_not_stopped
from lakehouse.spark.failures import explain
from lakehouse.spark.keys import FILE, POSITION
from lakehouse.spark.types import readable_columns, to_spark
from lakehouse.spark.values import FEW_ROWS
from lakehouse.storage.data_files import WithDeletes, files_with_deletes, may_have_any
from lakehouse.storage.state import TableState

cloudpickle.register_pickle_by_value(lookup)  # type: ignore[no-untyped-call]

# Spark takes what a look-up finds for small, and may broadcast it. So beyond these the table is scanned.
_MAX_ROWS, _MAX_BYTES = 2_000_000, 256 * 2**20
_MAX_FILES, _MAX_TASKS, _BYTES_A_TASK = 2000, 32, 32 * 2**20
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
    if state.at(snapshot_id).size < limits.scanned_bytes:
        return None
    files = files_with_deletes(state, snapshot, ALL_TIME if within is None else within)
    size, rows = sum(f.data.file_size_in_bytes for f in files), sum(f.data.record_count for f in files)
    max_rows = min(_MAX_ROWS, max(FEW_ROWS, rows // 4))
    if not files or size < limits.scanned_bytes or (keys is not None and len(keys) > max_rows):
        return None
    if (search := _search(state, keys, within, columns, located, max_rows)) is None:
        return None
    searched = files
    for column, values in zip(search.keys.columns, search.keys.values.columns, strict=True) if search.keys else ():
        may_have = may_have_any(column.id, values)
        searched = [file for file in searched if may_have(file.data)]
    if len(searched) > _MAX_FILES or not all(map(_can_be_read, searched)):
        return None
    return _found(context, state, search, searched, files)


def forget_copies_here(states: Iterable[TableState]) -> None:
    """Deletes the copies that this machine has of these tables' files."""
    for state in states if cache_folder().is_dir() else ():
        Cache(cache_folder(), 0).forget(state.uuid)


def forget_copies(context: Context, states: Sequence[TableState]) -> None:
    """Deletes them in Spark's executors too."""
    tables, folder = [state.uuid for state in states], str(cache_folder())

    def task(_: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for table in tables:
            Cache.here(folder, 0).forget(table)
        yield from ()

    forget_copies_here(states)
    if context.limits.cache_bytes:
        tasks = context.spark.shuffle_tasks
        context.spark.session.range(0, tasks, 1, tasks).mapInArrow(task, "id long").collect()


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
    if stored == pa.string():
        return wanted in (pa.string(), pa.large_string())
    return bool(stored == wanted) and stored in (pa.date32(), _TIMESTAMP)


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
        found = _in_executors(context, state, search, searched, live).localCheckpoint(eager=False)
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


def _in_executors(
    context: Context, state: TableState, search: Search, searched: Sequence[WithDeletes], live: Sequence[WithDeletes]
) -> DataFrame:
    by_size = sorted(searched, key=lambda file: file.data.file_size_in_bytes, reverse=True)
    size, opener = sum(file.data.file_size_in_bytes for file in searched), _opener(state)
    files = [opener(file.data, [opener(delete, []) for delete in file.deletes]) for file in by_size]
    tasks = max(1, min(context.spark.shuffle_tasks, _MAX_TASKS, len(files), size // _BYTES_A_TASK + 1))
    in_use = [each.file_path for file in live for each in (file.data, *file.deletes)]
    # A file that no snapshot has any more, as after an erasure, was last looked up before the oldest one.
    oldest = min(snapshot.timestamp_ms for snapshot in state.iceberg.snapshots()) / 1000
    folder, limit = str(cache_folder()), context.limits.cache_bytes
    with suppress(OSError):  # Then the executors use folders of their own.
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)

    def task(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        cache = Cache.here(folder, limit)
        cache.open(search.table, in_use, oldest)
        for number in (number for batch in numbers for number in batch["id"].to_pylist()):
            yield from search.run(cache, files[number::tasks])

    schema = from_arrow_schema(search.schema, prefer_timestamp_ntz=True)
    return context.spark.session.range(0, tasks, 1, tasks).mapInArrow(task, schema)


def _opener(state: TableState) -> Callable[[DataFile, Sequence[File]], File]:
    io = _io(
        tuple(sorted((key, value) for key, value in state.iceberg.io.properties.items() if isinstance(value, str)))
    )

    def opened(file: DataFile, deletes: Sequence[File]) -> File:
        scheme, netloc, path = io.parse_location(file.file_path, io.properties)
        return File(file.file_path, io.fs_by_scheme(scheme, netloc), path, deletes)

    return opened


@lru_cache(16)
def _io(properties: tuple[tuple[str, str], ...]) -> PyArrowFileIO:
    """It keeps its file systems, each of which may take a request to set up."""
    return PyArrowFileIO(dict(properties))
