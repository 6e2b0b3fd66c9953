"""What the run asks of the executors' copies: to be searched, and to be deleted."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

import pyarrow as pa
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import DataFile
from pyspark import cloudpickle
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from lakehouse import lookup
from lakehouse.execution.context import Context
from lakehouse.home import cache_folder
from lakehouse.lookup.cache import Cache
from lakehouse.lookup.files import File
from lakehouse.lookup.search import Search
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.storage.history.data_files import WithDeletes, files_with_deletes
from lakehouse.storage.history.state import TableState

cloudpickle.register_pickle_by_value(lookup)  # type: ignore[no-untyped-call]

_MAX_TASKS, _BYTES_A_TASK = 32, 32 * 2**20


def search_copies(
    context: Context, state: TableState, search: Search, searched: Sequence[WithDeletes], live: Sequence[WithDeletes]
) -> DataFrame:
    """The rows and reports that executors give for the `searched` files. They keep their copies of all `live` ones."""
    by_size = sorted(searched, key=lambda file: file.data.file_size_in_bytes, reverse=True)
    files = [_for_executors(state, file.data, file.deletes) for file in by_size]
    size = sum(file.data.file_size_in_bytes for file in searched)
    tasks = max(1, min(context.spark.shuffle_tasks, _MAX_TASKS, len(files), size // _BYTES_A_TASK + 1))
    folder, limit, kept, oldest = str(cache_folder()), context.limits.cache_bytes, _paths(live), _oldest(state)
    with suppress(OSError):  # Then the executors use folders of their own.
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)

    def task(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        cache = Cache.here(folder, limit)
        cache.open(search.table, kept, oldest)
        for number in (number for batch in numbers for number in batch["id"].to_pylist()):
            yield from search.run(cache, files[number::tasks])

    schema = from_arrow_schema(search.schema, prefer_timestamp_ntz=True)
    return context.spark.session.range(0, tasks, 1, tasks).mapInArrow(task, schema)


def forget_copies(context: Context, states: Sequence[TableState]) -> None:
    """Deletes the copies of these tables' files, on this machine and in Spark's executors."""
    tables, folder = [state.uuid for state in states], str(cache_folder())

    def task(_: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for table in tables:
            Cache.here(folder, 0).forget(table)
        yield from ()

    forget_copies_here(states)
    if context.limits.cache_bytes:
        tasks = context.spark.shuffle_tasks
        context.spark.session.range(0, tasks, 1, tasks).mapInArrow(task, "id long").collect()


def forget_copies_here(states: Iterable[TableState]) -> None:
    for state in states if cache_folder().is_dir() else ():
        Cache(cache_folder(), 0).forget(state.uuid)


def forget_expired_copies_here(state: TableState) -> None:
    """A look-up does this too, but a table that has shrunk or lost its readers gets none."""
    if state.head and (cache_folder() / state.uuid).is_dir():
        live = files_with_deletes(state, state.head, ALL_TIME)
        Cache(cache_folder(), 0).open(state.uuid, _paths(live), _oldest(state))


def _paths(files: Sequence[WithDeletes]) -> set[str]:
    return {each.file_path for file in files for each in (file.data, *file.deletes)}


def _oldest(state: TableState) -> float:
    """A file that is in no snapshot any more, as after an erasure, was last looked up before this time."""
    return min(snapshot.timestamp_ms for snapshot in state.iceberg.snapshots()) / 1000


def _for_executors(state: TableState, file: DataFile, deletes: Sequence[DataFile] = ()) -> File:
    io = _io(frozenset(item for item in state.iceberg.io.properties.items() if isinstance(item[1], str)))
    scheme, netloc, path = io.parse_location(file.file_path, io.properties)
    own = [_for_executors(state, delete) for delete in deletes]
    return File(file.file_path, io.fs_by_scheme(scheme, netloc), path, own)


@lru_cache(16)
def _io(properties: frozenset[tuple[str, str]]) -> PyArrowFileIO:
    """It keeps its file systems, each of which may take a request to set up."""
    return PyArrowFileIO(dict(properties))
