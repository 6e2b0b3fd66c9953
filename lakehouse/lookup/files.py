"""Decodes columns of an Iceberg data file, or the positions in a delete file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSystem

_FIELD_ID = b"PARQUET:field_id"


class Undecodable(Exception):
    """Only Iceberg's own reader can tell which values the file stands for."""


@dataclass(frozen=True)
class Column:
    """A column as the table has it now. A file knows it by its id, and may have it in a narrower type."""

    id: int
    name: str
    type: pa.DataType
    nested: Sequence[tuple[str, bytes | None]]
    """What `nested_fields` gives for a file that has it in its present form."""

    is_null_if_absent: bool

    @property
    def whole_type(self) -> pa.DataType:
        """The texts of a whole file may exceed the 2 GiB that the usual types can hold."""
        return {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(self.type, self.type)


@dataclass(frozen=True)
class File:
    location: str
    """As the table's metadata names it."""

    system: FileSystem
    path: str
    deletes: Sequence["File"] = ()


def read_column(file: File, column: Column) -> pa.Array:
    with file.system.open_input_file(file.path) as stream:
        (values,) = read_columns(open_parquet(stream), file.location, [column])
    return values.cast(column.whole_type).combine_chunks()


def open_parquet(stream: pa.NativeFile) -> pq.ParquetFile:
    return pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", pre_buffer=True)


def read_columns(parquet: pq.ParquetFile, location: str, columns: Sequence[Column]) -> list[pa.ChunkedArray]:
    """In the types that the file has."""
    by_id, found = {_id_of(field): field for field in parquet.schema_arrow}, []
    for column in columns:
        field = by_id.get(str(column.id).encode())
        if field is None and column.is_null_if_absent and None not in by_id:
            found.append(pa.chunked_array([pa.nulls(parquet.metadata.num_rows, column.whole_type)]))
        elif field is None or list(nested_fields(field.type)) != column.nested:
            raise Undecodable(f"{location} has {column.name} in another form")
        else:
            found.append(parquet.read([field.name], use_threads=False)[field.name])
    return found


def read_deletes(file: File) -> pa.RecordBatch:
    """Sorted by each data file's place in the dictionary of `file_path`, and then by `pos`."""
    with file.system.open_input_file(file.path) as stream:
        rows = pq.ParquetFile(stream, read_dictionary=["file_path"]).read(["file_path", "pos"], use_threads=False)
    rows = rows.unify_dictionaries()
    paths, positions = rows["file_path"].combine_chunks(), rows["pos"].combine_chunks()
    order = np.lexsort((positions.to_numpy(), paths.indices.to_numpy()))
    return pa.record_batch({"file_path": paths, "pos": positions}).take(order)


def nested_fields(type_: pa.DataType) -> Iterator[tuple[str, bytes | None]]:
    """The names and ids of the fields of all structs in a type. A cast would pair them by name alone."""
    if pa.types.is_map(type_):
        yield from nested_fields(type_.key_type)
        yield from nested_fields(type_.item_type)
    elif pa.types.is_struct(type_):
        for field in type_:
            yield field.name, _id_of(field)
            yield from nested_fields(field.type)
    elif pa.types.is_nested(type_):
        yield from nested_fields(type_.value_type)


def _id_of(field: pa.Field) -> bytes | None:
    return (field.metadata or {}).get(_FIELD_ID)
