"""Spark cannot open a table that has a `time` or `timestamp_ns` column, so it is given a copy of the table's metadata.

In the copy those columns have a type that Spark knows. They are never read.
"""

import re
import time
import uuid
from contextlib import suppress
from threading import Lock

from cachetools import TTLCache, cached
from pyarrow import fs
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.schema import index_by_id
from pyiceberg.serializers import Compressor
from pyiceberg.table import Table

from lakehouse.errors import LakehouseError

# Each stand-in type accepts the same partition transforms as the type that it replaces.
_STAND_INS = {"time": "long", "timestamp_ns": "timestamp", "timestamptz_ns": "timestamptz"}
_TYPE = re.compile(rf'("(?:type|element|key|value)"\s*:\s*)"({"|".join(_STAND_INS)})"')
_SECONDS_REUSED, _SECONDS_KEPT = 600, 86_400


def needs_stand_in(table: Table) -> bool:
    fields = (field for schema in table.metadata.schemas for field in index_by_id(schema).values())
    return any(field.field_type.is_primitive and str(field.field_type) in _STAND_INS for field in fields)


@cached(TTLCache(256, _SECONDS_REUSED), key=lambda table: table.metadata_location, lock=Lock())
def stand_in(table: Table) -> str:
    """Writes the copy and returns its path. It goes in the warehouse, since the table's own folder is never written."""
    warehouse = table.catalog.properties.get("warehouse", "").rstrip("/")
    if "/" not in warehouse:
        raise LakehouseError(
            f"{'.'.join(table.name())} has a column of type {' or '.join(_STAND_INS)}, which Spark cannot open. "
            "To read its other columns, the lake's warehouse must be a path, where a copy of its metadata can be kept."
        )
    io, folder = PyArrowFileIO(table.io.properties), f"{warehouse}/_stand_ins"
    # The JSON is edited as text, because PyIceberg cannot write metadata of format 3.
    with table.io.new_input(table.metadata_location).open() as stored:
        text = Compressor.get_compressor(table.metadata_location).stream_decompressor(stored).read().decode()
    path = f"{folder}/{uuid.uuid4()}.metadata.json"
    with io.new_output(path).create() as file:
        file.write(_TYPE.sub(lambda found: f'{found[1]}"{_STAND_INS[found[2]]}"', text).encode())
    scheme, netloc, root = io.parse_location(folder, io.properties)
    system = io.fs_by_scheme(scheme, netloc)
    for info in system.get_file_info(fs.FileSelector(root)):
        if info.mtime_ns / 1e9 < time.time() - _SECONDS_KEPT:
            with suppress(FileNotFoundError):  # Another run has deleted it first.
                system.delete_file(info.path)
    return path
