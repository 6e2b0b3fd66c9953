"""Debezium's placeholders: what it sends in place of a large value that an update left alone."""

import hashlib
import uuid

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lakehouse.spark.columns import col

_UNAVAILABLE = "__debezium_unavailable_value"


def placeholder_test(field: T.StructField) -> Column | None:
    """Tests a column for its placeholder. None if its type has none."""
    codes = list(_UNAVAILABLE.encode())
    as_uuid = str(uuid.UUID(bytes=hashlib.md5(_UNAVAILABLE.encode(), usedforsecurity=False).digest(), version=3))
    value, text = col(field.name), F.lit(_UNAVAILABLE)
    tests = {
        "string": lambda: value.isin(_UNAVAILABLE, f'{{"{_UNAVAILABLE}":"{_UNAVAILABLE}"}}', f'["{_UNAVAILABLE}"]'),
        "binary": lambda: value == text.cast("binary"),
        "array<string>": lambda: (value == F.array(text)) | (value == F.array(F.lit(as_uuid))),
        "array<binary>": lambda: value == F.array(text.cast("binary")),
        "array<int>": lambda: value == F.lit(codes),
        "array<bigint>": lambda: value == F.lit(codes).cast("array<bigint>"),
        "map<string,string>": lambda: F.map_contains_key(value, _UNAVAILABLE),
    }
    test = tests.get(field.dataType.simpleString())
    return test().eqNullSafe(True) if test else None


def may_arrive_as_null(field: T.StructField) -> bool:
    """Whether the type can be large and has no placeholder, as for `float8[]`, `numeric[]` and vectors."""
    return isinstance(field.dataType, T.ArrayType | T.StructType) and placeholder_test(field) is None
