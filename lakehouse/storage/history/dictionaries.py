"""Tells unique columns by their files: Parquet begins a dictionary for each, and discards it if little repeats."""

from collections.abc import Iterable

import pyarrow.parquet as pq
from pyiceberg.manifest import FileFormat

from lakehouse.planning.ranges import Ranges
from lakehouse.storage.history.state import TableState

# In fewer rows than a page of Parquet has, even a column of few values may not repeat.
_MIN_ROWS = 20_000


def unique_columns(samples: Iterable[tuple[TableState, Ranges]]) -> set[str]:
    """The names of the columns that hardly repeat in any of these tables, at these times."""
    is_unique: dict[str, bool] = {}
    for state, ranges in samples:
        for name, found in _uniqueness(state, ranges).items():
            is_unique[name] = is_unique.get(name, True) and found
    return {name for name, found in is_unique.items() if found}


def _uniqueness(state: TableState, ranges: Ranges) -> dict[str, bool]:
    """For each column of the largest file in `ranges`, whether its writer has discarded its dictionary."""
    file = max(state.timeline.files(state.head, ranges), key=lambda file: file.record_count, default=None)
    if file is None or file.file_format != FileFormat.PARQUET or file.record_count < _MIN_ROWS:
        return {}
    with state.iceberg.io.new_input(file.file_path).open() as stream:
        group = pq.read_metadata(stream).row_group(0)
    chunks = [chunk for chunk in map(group.column, range(group.num_columns)) if chunk.physical_type != "BOOLEAN"]
    # A file without any dictionary tells nothing, since its writer may never make one.
    if group.num_rows < _MIN_ROWS or not any(chunk.has_dictionary_page for chunk in chunks):
        return {}
    # A column of nulls has no dictionary either, and takes next to no space.
    return {c.path_in_schema: not c.has_dictionary_page and c.total_uncompressed_size > group.num_rows for c in chunks}
