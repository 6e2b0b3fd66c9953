"""The index of one file by one key: a sorted number for each row, which starts with a hash and ends with its position.

The fewer rows a file has, the more bits are left for the hash. Rows of other keys may match, so the caller compares.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

Numbers = NDArray[np.int64]

_ODD = np.int64(0x1E3779B97F4A7C15)
_TEXTS_AT_ONCE = 500_000


def hashing() -> str:
    """Part of each index's name, so that none is searched for hashes of another sort."""
    return f"2, pandas {pd.__version__}"


def make_index(key: Sequence[pa.Array]) -> pa.RecordBatch:
    entries = hashed(key)
    entries &= ~_position_bits(len(entries))
    entries |= np.arange(len(entries))
    entries.sort()
    return pa.record_batch({"entry": entries})


def search(index: pa.RecordBatch, wanted: Numbers, limit: int) -> tuple[Numbers, Numbers] | None:
    """Pairs places in the sorted `wanted` hashes with the positions of rows. None if there are over `limit` pairs."""
    if not len(entries := index["entry"].to_numpy()):
        return entries, entries
    low = _position_bits(len(entries))
    start, end = wanted.searchsorted(entries[0] & ~low, "left"), wanted.searchsorted(entries[-1] | low, "right")
    least = wanted[start:end] & ~low
    first = entries.searchsorted(least, "left")
    places = np.flatnonzero(entries[first] & ~low == least)
    first = first[places]
    counts = entries.searchsorted(least[places] | low, "right") - first
    if (total := counts.sum()) > limit:
        return None
    found = np.arange(total) + np.repeat(first - (counts.cumsum() - counts), counts)
    return np.repeat(start + places, counts), entries[found] & low


def hashed(key: Sequence[pa.Array]) -> Numbers:
    """The columns may be packed. A single small number keeps its order, so rows that are sorted by it stay together."""
    if len(key) == 1 and not _is_hashed_as_text(key[0].type):
        numbers = _numbered(key[0])
        folded: Numbers = (numbers << 32) + (numbers >> 32) * _ODD
        return folded
    total = np.zeros(len(key[0]), np.int64)
    for column in key:
        total += _numbered(column)
        total *= _ODD
    return total


def as_numbers(values: pa.Array) -> Numbers:
    """Whole numbers, dates or times. A null becomes 0."""
    if pa.types.is_date32(values.type):
        values = values.cast(pa.int32())
    numbers: Numbers = values.cast(pa.int64()).fill_null(0).to_numpy()
    return numbers


def _position_bits(rows: int) -> np.int64:
    return np.int64(2 ** rows.bit_length() - 1)


def _is_hashed_as_text(type_: pa.DataType) -> bool:
    """A decimal is, since its text depends on its scale and not on its precision."""
    type_ = type_.value_type if pa.types.is_dictionary(type_) else type_
    return bool(pa.types.is_decimal(type_) or pa.types.is_string(type_) or pa.types.is_large_string(type_))


def _numbered(values: pa.Array) -> Numbers:
    """A number for each value, which is the same for equal ones."""
    if pa.types.is_dictionary(values.type):
        distinct = pa.concat_arrays([values.dictionary, pa.nulls(1, values.dictionary.type)])
        numbers: Numbers = _numbered(distinct)[values.indices.fill_null(-1).to_numpy()]
        return numbers
    if not _is_hashed_as_text(values.type):
        return as_numbers(values)
    hashes = np.empty(len(values), np.uint64)
    for start in range(0, len(values), _TEXTS_AT_ONCE):  # Each text becomes a Python object for a moment.
        some = values.slice(start, _TEXTS_AT_ONCE).cast(pa.large_string()).cast(pa.large_binary()).fill_null(b"")
        hashes[start : start + len(some)] = pd.util.hash_array(some.to_numpy(zero_copy_only=False), categorize=False)
    return hashes.view(np.int64)
