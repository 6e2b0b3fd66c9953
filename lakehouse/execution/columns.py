"""Describes a table's columns for the code that decodes them without Iceberg's reader."""

from collections.abc import Iterable
from functools import lru_cache

from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema, index_by_id
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import UUIDType
from pyspark.sql.pandas.types import to_arrow_type

from lakehouse.lookup.files import Column, nested_fields
from lakehouse.spark.types import readable_columns, to_spark
from lakehouse.storage.history.state import TableState

_NEWEST_FORMAT = 2  # Later ones have defaults, deletion vectors and encryption.


def decodable(state: TableState, names: Iterable[str] | None = None) -> list[Column] | None:
    """The columns of these names, or else all. None if one is missing, or takes Iceberg's own reader."""
    if state.iceberg.metadata.format_version > _NEWEST_FORMAT:
        return None
    specs = state.iceberg.specs().values()
    partitioned_by = {f.source_id for spec in specs for f in spec.fields if isinstance(f.transform, IdentityTransform)}
    known = _columns(state.iceberg.schema().model_dump_json(), frozenset(partitioned_by))
    wanted = known if names is None else dict.fromkeys(name.lower() for name in names)
    found = [known.get(name) for name in wanted]
    return None if None in found else [column for column in found if column]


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
