"""Reads Parquet with PyArrow, for the types and compressions that Spark lacks."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from lakehouse.readers.text.content import File

_CASTS = dict.fromkeys(["duration", "uint8", "uint16", "uint32"], "int64") | {"halffloat": "float", "date64": "date32"}


@contextmanager
def opened(file: File) -> Iterator[pq.ParquetFile]:
    with file.stored("the file is not whole Parquet") as stream:
        yield pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")


def batches(file: File) -> Iterator[pa.RecordBatch]:
    with opened(file) as parquet:
        for batch in parquet.iter_batches(4096, use_threads=False):
            yield pa.record_batch(list(map(for_spark, batch.columns)), batch.schema.names)


def for_spark(values: pa.Array) -> pa.Array:
    """The same values in a type that Spark has: the nearest, or else text."""
    type_ = values.type
    if isinstance(type_, pa.UuidType):
        return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    if isinstance(type_, pa.BaseExtensionType) or types.is_dictionary(type_):
        return for_spark(values.dictionary_decode() if types.is_dictionary(type_) else values.storage)
    if types.is_struct(type_):
        return pa.StructArray.from_arrays(list(map(for_spark, values.flatten())), type_.names, mask=values.is_null())
    if types.is_map(type_):
        keys, items = for_spark(values.keys), for_spark(values.items)
        return pa.MapArray.from_arrays(values.offsets, keys, items, mask=values.is_null())
    if types.is_nested(type_):
        offsets = pa.array(accumulate(values.value_lengths().fill_null(0).to_pylist(), initial=0), pa.int32())
        return pa.ListArray.from_arrays(offsets, for_spark(values.flatten()), mask=values.is_null())
    if types.is_timestamp(type_):
        times = values.cast(pa.timestamp("us" if type_.unit == "ns" else type_.unit, type_.tz and "UTC"), safe=False)
        return times if times.type.unit == "us" else times.cast("string")  # which may not fit in microseconds
    name = str(type_).partition("[")[0]
    is_kept = types.is_signed_integer(type_) or name in ("float", "double", "bool", "date32")
    return values if is_kept else values.cast(_CASTS.get(name, "binary" if "binary" in name else "string"))
