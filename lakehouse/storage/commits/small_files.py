"""Writes a few rows as one data file of an unpartitioned table, without Spark."""

import uuid

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import (
    compute_statistics_plan,
    data_file_statistics_from_parquet_metadata,
    parquet_path_to_id_mapping,
)
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import index_by_id, sanitize_column_names
from pyiceberg.table import Table
from pyiceberg.typedef import Record
from pyiceberg.types import FixedType, UUIDType

_CODEC = "write.parquet.compression-codec"
# A table with one of these settings wants files that only Iceberg's own writer gives.
_FOR_SPARK = ("write.format.default", "write.parquet.bloom-filter", "write.parquet.compression-level", "encryption.")


def write_small_file(table: Table, rows: pa.Table) -> DataFile | None:
    """A column that `rows` lacks is null. Returns None, with nothing written, if it takes Spark to write them."""
    if not _is_plain(table):
        return None
    schema, buffer, footers = table.schema(), pa.BufferOutputStream(), list[pq.FileMetaData]()
    try:
        pq.write_table(
            _as_stored(table, rows),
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
        figures = statistics.to_serialized_dict()
    except (pa.ArrowException, OverflowError, ValueError):  # Such as a time after the year 9999, which Python lacks.
        return None
    content, path = buffer.getvalue(), table.location_provider().new_data_location(f"{uuid.uuid4()}.parquet")
    with table.io.new_output(path).create() as stream:
        stream.write(content.to_pybytes())
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        file_size_in_bytes=len(content),
        **figures,
    )
    file.spec_id = table.metadata.default_spec_id
    return file


def _is_plain(table: Table) -> bool:
    schema, properties = table.schema(), table.properties
    if properties.get(_CODEC) != "zstd" or any(name.startswith(_FOR_SPARK) for name in properties):
        return False
    is_converted = any(isinstance(field.field_type, UUIDType | FixedType) for field in index_by_id(schema).values())
    return table.spec().is_unpartitioned() and sanitize_column_names(schema) == schema and not is_converted


def _as_stored(table: Table, rows: pa.Table) -> pa.Table:
    schema, given = table.schema().as_arrow(), {name.lower(): rows[name] for name in rows.column_names}
    columns = [given[f.name.lower()] if f.name.lower() in given else pa.nulls(len(rows), f.type) for f in schema]
    stored = pa.table(columns, schema.names).cast(schema)
    order = [table.schema().find_column_name(field.source_id) for field in table.sort_order().fields]
    return stored.sort_by([(name, "ascending") for name in order]) if order else stored
