"""One look-up: the rows of some files that have some keys, or some event times, and that no delete file hides."""

import sys
import zipimport
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.lookup.cache import Cache, NoRoom
from lakehouse.lookup.files import Column, File, Undecodable, read_column, read_deletes
from lakehouse.lookup.index import Numbers, as_numbers, hashed, hashing, make_index, search
from lakehouse.lookup.packing import packed, unpacked

TOO_MANY = "a look-up finds too many rows"

_REPORT = pa.struct({"rows": pa.int64(), "bytes": pa.int64(), "reason": pa.string()})


class _TooMany(Exception):
    pass


@dataclass(frozen=True)
class Keys:
    columns: Sequence[Column]
    values: pa.Table
    """The distinct keys. Null is a value like any other."""

    hashes: Numbers | None = None

    def in_order(self) -> "Keys":
        """The same with their hashes, sorted by those. Each executor hashes them as it hashes its own indexes."""
        order = np.argsort(hashes := hashed([column.combine_chunks() for column in self.values.columns]))
        return Keys(self.columns, self.values.take(order).combine_chunks(), hashes[order])


@dataclass(frozen=True)
class Times:
    column: Column
    ranges: Sequence[tuple[int, int]]
    """In microseconds, without their ends."""


@dataclass(frozen=True)
class Search:
    table: str
    columns: Sequence[Column]
    keys: Keys | None
    times: Times | None
    is_located: bool
    """Whether each row comes with its file and its position."""

    max_rows: int
    max_bytes: int

    @property
    def schema(self) -> pa.Schema:
        types = [*(column.type for column in self.columns), *([pa.string(), pa.int64()] if self.is_located else [])]
        return pa.schema([*((f"_{index}", type_) for index, type_ in enumerate(types)), ("report", _REPORT)])

    def run(self, cache: Cache, files: Sequence[File]) -> Iterator[pa.RecordBatch]:
        """Yields the rows, and then one with only a report: how much was found, and any reason for giving up."""
        _spare_the_next_task()
        keys, rows, size, reason = self.keys and self.keys.in_order(), 0, 0, ""
        try:
            # Positions come first, so that no column is copied for a search that is then given up.
            positions = []
            for file in files:
                positions.append(self._positions(cache, file, keys, self.max_rows - rows))
                rows += len(positions[-1])
            for file, own in zip(files, positions, strict=True):
                if len(own):
                    found = self._rows(cache, file, own)
                    if (size := size + found.nbytes) > self.max_bytes:
                        raise _TooMany
                    yield found
        except _TooMany:
            reason = TOO_MANY
        except (NoRoom, Undecodable, OSError, pa.ArrowException) as error:
            reason = str(error) or repr(error)
        report = pa.array([{"rows": rows, "bytes": size, "reason": reason}], _REPORT)
        yield pa.record_batch([*(pa.nulls(1, type_) for type_ in self.schema.types[:-1]), report], schema=self.schema)

    def _positions(self, cache: Cache, file: File, keys: Keys | None, limit: int) -> Numbers:
        if keys is None:
            assert self.times is not None
            positions = np.flatnonzero(_are_within(self._column(cache, file, self.times.column), self.times.ranges))
        else:
            positions = self._with_keys(cache, file, keys, limit)
            if self.times and len(positions):
                times = self._column(cache, file, self.times.column, positions)
                positions = positions[_are_within(times, self.times.ranges)]
        if len(positions) > limit:
            raise _TooMany
        for deletes in file.deletes if len(positions) else ():
            deleted = self._deleted(cache, file, deletes)
            positions = positions[deleted.searchsorted(positions, "left") == deleted.searchsorted(positions, "right")]
        return np.sort(positions)

    def _with_keys(self, cache: Cache, file: File, keys: Keys, limit: int) -> Numbers:
        assert keys.hashes is not None
        key = keys.columns
        name = f"index {hashing()} {[(column.id, column.type) for column in key]}"
        index = cache.get(
            self.table, file.location, name, lambda: make_index([self._copy(cache, file, each) for each in key])
        )
        if (pairs := search(index, keys.hashes, limit)) is None:
            raise _TooMany
        places, positions = pairs
        if not len(positions):
            return positions
        are_same = np.ones(len(positions), bool)
        for column, values in zip(key, keys.values.columns, strict=True):
            are_same &= _are_equal(self._column(cache, file, column, positions), values.take(places))
        same: Numbers = positions[are_same]
        return same

    def _deleted(self, cache: Cache, file: File, deletes: File) -> Numbers:
        rows = cache.get(self.table, deletes.location, "sorted deletes", lambda: read_deletes(deletes))
        paths = rows["file_path"]
        own = pc.index(paths.dictionary, file.location).as_py()
        start, end = paths.indices.to_numpy().searchsorted(np.array([own, own + 1], np.int32))
        positions: Numbers = rows["pos"].to_numpy()[start:end]
        return positions

    def _rows(self, cache: Cache, file: File, positions: Numbers) -> pa.RecordBatch:
        values = [self._column(cache, file, column, positions).cast(column.type) for column in self.columns]
        if self.is_located:
            values += [pa.repeat(file.location, len(positions)), pa.array(positions)]
        return pa.record_batch([*values, pa.nulls(len(positions), _REPORT)], schema=self.schema)

    def _column(self, cache: Cache, file: File, column: Column, positions: Numbers | None = None) -> pa.Array:
        values = self._copy(cache, file, column)
        return unpacked(values if positions is None else values.take(positions), column.whole_type)

    def _copy(self, cache: Cache, file: File, column: Column) -> pa.Array:
        def make() -> pa.RecordBatch:
            return pa.record_batch({"values": packed(read_column(file, column))})

        return cache.get(self.table, file.location, f"column {column.id} {column.type} {column.nested}", make)[0]


def _are_within(times: pa.Array, ranges: Sequence[tuple[int, int]]) -> np.ndarray:
    numbers, found = as_numbers(times), np.zeros(len(times), bool)
    for start, end in ranges:
        found |= (numbers >= start) & (numbers < end)
    return found & np.asarray(times.is_valid()) if times.null_count else found


def _are_equal(stored: pa.Array, wanted: pa.Array) -> np.ndarray:
    return np.asarray(pc.coalesce(pc.equal(stored, wanted), pc.and_(stored.is_null(), wanted.is_null())))


def _spare_the_next_task() -> None:
    """Before each task, a worker has Python read the index of each zip file that it knows again, which takes 0.1 s."""
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimport.zipimporter):
            del sys.path_importer_cache[path]
