"""Writes a few rows as one data file for each partition, without Spark."""

import uuid
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import (
    compute_statistics_plan,
    data_file_statistics_from_parquet_metadata,
    parquet_path_to_id_mapping,
)
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionFieldValue, PartitionKey
from pyiceberg.schema import index_by_id, sanitize_column_names
from pyiceberg.table import Table
from pyiceberg.typedef import Record
from pyiceberg.types import FixedType, UUIDType

from lakehouse.planning.times import TICK
from lakehouse.storage.history.timeline import GRAINS

_CODEC = "write.parquet.compression-codec"
# A table with one of these settings wants files that only Iceberg's own writer gives.
_FOR_SPARK = ("write.format.default", "write.parquet.bloom-filter", "write.parquet.compression-level", "encryption.")


def write_small_files(table: Table, rows: pa.Table) -> list[DataFile] | None:
    """A column that `rows` lacks is null. Returns None, with nothing written, if it takes Spark to write them."""
    if not len(rows):
        return []
    if not _is_plain(table):
        return None
    try:
        parts = [(key, *_encoded(table, part)) for key, part in _by_partition(table, _as_stored(table, rows))]
        paths = [table.location_provider().new_data_location(f"{uuid.uuid4()}.parquet", key) for key, _, _ in parts]
    except (pa.ArrowException, OverflowError, ValueError):  # Such as a time after the year 9999, which Python lacks.
        return None
    return [
        write_data_file(table, path, content, key.partition if key else Record(), figures)
        for path, (key, content, figures) in zip(paths, parts, strict=True)
    ]


def write_data_file(table: Table, path: str, content: bytes, partition: Record, figures: dict[str, Any]) -> DataFile:
    """Stores Parquet bytes, and returns their entry for a manifest. `figures` holds at least the `record_count`."""
    with table.io.new_output(path).create() as stream:
        stream.write(content)
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=partition,
        file_size_in_bytes=len(content),
        **figures,
    )
    file.spec_id = table.metadata.default_spec_id
    return file


def _by_partition(table: Table, rows: pa.Table) -> Iterator[tuple[PartitionKey | None, pa.Table]]:
    if table.spec().is_unpartitioned():
        yield None, rows
        return
    (field,) = table.spec().fields
    times, length = rows[table.schema().find_column_name(field.source_id)], GRAINS[type(field.transform)].length
    ordinals = pa.array(
        times.cast(pa.int64()).fill_null(0).to_numpy() // (length // TICK), mask=times.is_null().to_numpy()
    )
    for ordinal in ordinals.unique().to_pylist():
        key = PartitionKey([PartitionFieldValue(field, ordinal)], table.spec(), table.schema())
        yield key, rows.filter(ordinals.is_null() if ordinal is None else pc.equal(ordinals, ordinal))


def _encoded(table: Table, rows: pa.Table) -> tuple[bytes, dict[str, Any]]:
    """The content of a file, and its statistics."""
    schema, buffer, footers = table.schema(), pa.BufferOutputStream(), list[pq.FileMetaData]()
    pq.write_table(
        rows,
        buffer,
        compression="zstd",
        # Iceberg's reader in Spark lacks some of the encodings that PyArrow may choose.
        data_page_version="1.0",
        use_dictionary=False,
        column_encoding="PLAIN",
        store_decimal_as_integer=True,
        store_schema=False,
        metadata_collector=footers,
    )
    plan = compute_statistics_plan(schema, table.properties)
    statistics = data_file_statistics_from_parquet_metadata(footers[0], plan, parquet_path_to_id_mapping(schema))
    return buffer.getvalue().to_pybytes(), statistics.to_serialized_dict()


def _is_plain(table: Table) -> bool:
    schema, properties = table.schema(), table.properties
    if properties.get(_CODEC) != "zstd" or any(name.startswith(_FOR_SPARK) for name in properties):
        return False
    is_converted = any(isinstance(field.field_type, UUIDType | FixedType) for field in index_by_id(schema).values())
    is_by_time = [type(field.transform) in GRAINS for field in table.spec().fields] in ([], [True])
    return is_by_time and sanitize_column_names(schema) == schema and not is_converted


def _as_stored(table: Table, rows: pa.Table) -> pa.Table:
    schema, given = table.schema().as_arrow(), {name.lower(): rows[name] for name in rows.column_names}
    columns = [given[f.name.lower()] if f.name.lower() in given else pa.nulls(len(rows), f.type) for f in schema]
    stored = pa.table(columns, schema.names).cast(schema)
    order = [table.schema().find_column_name(field.source_id) for field in table.sort_order().fields]
    return stored.sort_by([(name, "ascending") for name in order]) if order else stored
