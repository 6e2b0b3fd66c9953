"""Lists a snapshot's data files with the delete files that apply to each, and picks those that may have some keys."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa
from pyiceberg.manifest import DataFile, ManifestEntry
from pyiceberg.table.snapshots import Snapshot

from lakehouse.planning.ranges import Ranges
from lakehouse.storage.history.state import TableState
from lakehouse.storage.history.timeline import delete_entries_of, may_apply, sole_target


class WithDeletes(NamedTuple):
    data: DataFile
    deletes: Sequence[DataFile]


def files_with_deletes(state: TableState, snapshot: Snapshot, within: Ranges) -> list[WithDeletes]:
    by_target: defaultdict[str | None, list[ManifestEntry]] = defaultdict(list)
    for entry in delete_entries_of(snapshot, state.iceberg.io):
        by_target[sole_target(entry.data_file)].append(entry)
    found = []
    for entry in state.timeline.entries(snapshot, within):
        file = entry.data_file
        candidates = [*by_target[file.file_path], *by_target[None]]
        later = (each.data_file for each in candidates if (each.sequence_number or 0) >= (entry.sequence_number or 0))
        found.append(WithDeletes(file, [delete for delete in later if may_apply(delete, file)]))
    return found


def columns_without_nulls(state: TableState, files: Sequence[DataFile]) -> set[str]:
    """By the files' statistics."""
    counts = [file.null_value_counts or {} for file in files]
    return {field.name for field in state.iceberg.schema().fields if all(c.get(field.field_id) == 0 for c in counts)}


def may_have_any(field_id: int, values: pa.ChunkedArray) -> Callable[[DataFile], bool]:
    """Tells by a file's statistics whether a column may have one of these numbers, dates, times or texts."""
    if pa.types.is_decimal(values.type):
        return lambda _: True
    is_text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
    plain = pa.large_binary() if is_text else pa.int32() if pa.types.is_date(values.type) else pa.int64()
    ordered = values.drop_null().cast(plain).combine_chunks().sort()

    def decoded(bound: bytes) -> bytes | int:
        return bound if is_text else int.from_bytes(bound, "little", signed=True)

    def may_have(file: DataFile) -> bool:
        if values.null_count and (file.null_value_counts or {}).get(field_id) != 0:
            return True
        low, high = (file.lower_bounds or {}).get(field_id), (file.upper_bounds or {}).get(field_id)
        if not (low and high):
            return len(ordered) > 0
        first = bisect_left(ordered, decoded(low), key=lambda value: value.as_py())
        return first < len(ordered) and ordered[first].as_py() <= decoded(high)

    return may_have
