"""Writes position delete files. Spark can do so only within a `MERGE`, which would read the whole table again.

Only file names and row numbers pass through here, and never a row.
"""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record

from lakehouse.storage.commits.snapshots import Edit
from lakehouse.storage.history.state import TableState
from lakehouse.storage.history.timeline import DELETED_FROM, delete_files_of, sole_target

Positions = Mapping[str, pa.Array]
"""The numbers of some rows, by the path of their data file."""

# Every task of a scan reads the delete file that data files share, so it is kept this small.
_MAX_SHARED, _MOVED_AT_ONCE = 20_000, 64
_SHARED = "-recent-deletes.parquet"

_SCHEMA = pa.schema(
    [
        pa.field("file_path", pa.dictionary(pa.int32(), pa.string()), False, {"PARQUET:field_id": str(DELETED_FROM)}),
        pa.field("pos", pa.int64(), False, {"PARQUET:field_id": "2147483545"}),
    ]
)


def deleting(state: TableState, positions: Positions) -> Edit:
    """Writes the delete files for these rows of an unpartitioned table, and returns the edit that applies them.

    Recent deletes share one file, which each batch writes again. When that is full, the data files with the most get
    a delete file each. So a scan opens two at most for a data file, however many batches there have been.
    """
    data = {file.file_path: file for file in state.timeline.files(state.head)}
    own: defaultdict[str | None, list[DataFile]] = defaultdict(list)
    for file in delete_files_of(state.head, state.iceberg.io):
        if file.content == DataFileContent.POSITION_DELETES and file.file_format == FileFormat.PARQUET:
            target = None if file.file_path.endswith(_SHARED) else sole_target(file)
            own[target if target in data else None].append(file)
    shared = _merged([positions, *(_read(state, file) for file in own[None])], data)
    added, removed, is_full = [], own[None], sum(map(len, shared.values())) > _MAX_SHARED
    for place, (path, rows) in enumerate(sorted(shared.items(), key=lambda item: -len(item[1]))):
        is_moved = is_full and (place < _MOVED_AT_ONCE or len(rows) > _MAX_SHARED)
        if is_moved or len(rows) + sum(file.record_count for file in own[path]) >= data[path].record_count:
            all_rows = _merged([{path: shared.pop(path)}, *(_read(state, file) for file in own[path])], [path])
            is_emptied = len(all_rows[path]) == data[path].record_count
            added += [] if is_emptied else [_write(state, all_rows, "-deletes.parquet")]
            removed += [*own[path], *[data[path]] * is_emptied]
    return Edit([*added, *([_write(state, shared, _SHARED)] if shared else [])], removed)


def _merged(parts: Sequence[Positions], live: Iterable[str]) -> dict[str, pa.Array]:
    """Unites the positions, in the order that Iceberg asks for, and leaves out those of files that are gone."""
    paths = sorted({path for part in parts for path in part}.intersection(live))
    return {path: pa.chunked_array([part[path] for part in parts if path in part]).unique().sort() for path in paths}


def _read(state: TableState, file: DataFile) -> Positions:
    with state.iceberg.io.new_input(file.file_path).open() as stream:
        rows = pq.ParquetFile(stream, read_dictionary=["file_path"]).read(["file_path", "pos"]).unify_dictionaries()
    lists = rows.group_by("file_path", use_threads=False).aggregate([("pos", "list")])
    return {path.as_py(): numbers.values for path, numbers in zip(lists["file_path"], lists["pos_list"], strict=True)}


def _write(state: TableState, positions: Positions, ending: str) -> DataFile:
    table, paths = state.iceberg, list(positions)
    numbers = (pa.repeat(pa.scalar(index, pa.int32()), len(rows)) for index, rows in enumerate(positions.values()))
    names = pa.DictionaryArray.from_arrays(pa.concat_arrays(list(numbers)), pa.array(paths))
    rows = pa.table([names, pc.cast(pa.concat_arrays(list(positions.values())), pa.int64())], schema=_SCHEMA)
    output = table.io.new_output(table.location_provider().new_data_location(f"{uuid.uuid4()}{ending}"))
    with output.create() as stream:
        pq.write_table(rows, stream, compression="zstd", use_dictionary=["file_path"], store_schema=False)
    file = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=output.location,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=len(output),
        lower_bounds={DELETED_FROM: paths[0].encode()},
        upper_bounds={DELETED_FROM: paths[-1].encode()},
    )
    file.spec_id = table.metadata.default_spec_id
    return file
