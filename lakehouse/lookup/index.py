"""The index of one file by one key: the hashes of its rows' keys in order, each with the row's position."""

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
    return f"1, pandas {pd.__version__}"


def make_index(key: Sequence[pa.Array]) -> pa.RecordBatch:
    hashes = hashed(key)
    order = np.argsort(hashes)
    return pa.record_batch({"hash": hashes[order], "position": pa.array(order).cast(pa.uint32())})


def search(index: pa.RecordBatch, wanted: Numbers, limit: int) -> tuple[Numbers, Numbers] | None:
    """Pairs places in the sorted `wanted` hashes with the positions of rows. None if there are over `limit` pairs."""
    if not len(hashes := index["hash"].to_numpy()):
        return hashes, hashes
    start, end = wanted.searchsorted(hashes[0], "left"), wanted.searchsorted(hashes[-1], "right")
    first = hashes.searchsorted(wanted[start:end], "left")
    places = start + np.flatnonzero(hashes[first] == wanted[start:end])
    first = first[places - start]
    counts = hashes.searchsorted(wanted[places], "right") - first
    if (total := counts.sum()) > limit:
        return None
    entries = np.arange(total) + np.repeat(first - (counts.cumsum() - counts), counts)
    return np.repeat(places, counts), index["position"].to_numpy()[entries].astype(np.int64)


def hashed(key: Sequence[pa.Array]) -> Numbers:
    """A single number is its own hash, so rows that are sorted by it stay together in the index."""
    total = _hashed_column(key[0])
    for column in key[1:]:
        total = total * _ODD + _hashed_column(column)
    return total


def as_numbers(values: pa.Array) -> Numbers:
    """Whole numbers, dates or times. A null becomes 0."""
    if pa.types.is_date32(values.type):
        values = values.cast(pa.int32())
    numbers: Numbers = values.cast(pa.int64()).fill_null(0).to_numpy()
    return numbers


def _hashed_column(values: pa.Array) -> Numbers:
    if pa.types.is_decimal(values.type):  # Its text depends on its scale, and not on its precision.
        values = values.cast(pa.large_string())
    if not (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
        return as_numbers(values)
    texts, hashes = values.cast(pa.large_binary()).fill_null(b""), np.empty(len(values), np.uint64)
    for start in range(0, len(texts), _TEXTS_AT_ONCE):  # Each text becomes a Python object for a moment.
        some = texts.slice(start, _TEXTS_AT_ONCE).to_numpy(zero_copy_only=False)
        hashes[start : start + len(some)] = pd.util.hash_array(some, categorize=False)
    return hashes.view(np.int64)
