"""Builds filters by which Iceberg can skip files and row groups. Each keeps all the wanted rows, and may keep more."""

import re
from collections.abc import Callable, Iterator, Sequence
from heapq import nlargest
from itertools import pairwise
from typing import TypeVar

from pyiceberg import types
from pyiceberg.manifest import DataFile
from pyiceberg.table import Table

from lakehouse.column_names import quote

Value = TypeVar("Value", int, str)

_MAX_RANGES, _FIRST_COLUMNS = 12, 3
_LITERALS: dict[type, str] = {
    types.IntegerType: "{}",
    types.LongType: "{}",
    types.StringType: "{}",
    types.DateType: "date_from_unix_date({})",
    types.TimestamptzType: "timestamp_micros({})",
    types.TimestampType: "timestamp_micros({})::timestamp_ntz",
}


def literal(value: str | int) -> str:
    """Writes a value as SQL text, which saves calls to Java. Unusual text goes in hex, which needs no escaping."""
    if not isinstance(value, str):
        return str(value)
    return (
        f"'{value}'" if re.fullmatch(r"[\w ./:=@-]*", value, re.ASCII) else f"CAST(X'{value.encode().hex()}' AS STRING)"
    )


def within_any(name: str, ranges: Sequence[tuple[Value, Value]], spell: Callable[[Value], str] = literal) -> str:
    """Tests that a column lies in one of a few ranges that cover these, ends included."""
    column = quote(name)
    return " OR ".join(f"{column} >= {spell(low)} AND {column} <= {spell(high)}" for low, high in covering(ranges))


def like_files(table: Table, files: Sequence[DataFile]) -> str:
    """A condition that every row of these files meets, by their statistics. Spark cannot be given a list of files."""
    laid_out = [field.source_id for field in table.spec().fields] + [f.source_id for f in table.sort_order().fields]
    usable = [column for column in table.schema().fields if type(column.field_type) in _LITERALS]
    times = [c for c in usable if isinstance(c.field_type, types.TimestampType | types.TimestamptzType)]
    chosen = [*(c for c in usable if c.field_id in laid_out), *usable[:_FIRST_COLUMNS], *times[:_FIRST_COLUMNS]]
    tests = (test for column in {c.field_id: c for c in chosen}.values() for test in _like_column(column, files))
    return " AND ".join(f"({test})" for test in tests) or "true"


def _like_column(column: types.NestedField, files: Sequence[DataFile]) -> Iterator[str]:
    id_, template = column.field_id, _LITERALS[type(column.field_type)]
    bounds = [((file.lower_bounds or {}).get(id_), (file.upper_bounds or {}).get(id_)) for file in files]
    known = [(low, high) for low, high in bounds if low is not None and high is not None]
    if len(known) < len(files):
        return
    if isinstance(column.field_type, types.StringType):
        if not all(bound.isascii() for pair in known for bound in pair):  # A writer may have cut a character in two.
            return
        test = within_any(column.name, [(low.decode(), high.decode()) for low, high in known])
    else:
        numbers = [(_number(low), _number(high)) for low, high in known]
        test = within_any(column.name, numbers, template.format)
    has_nulls = any((file.null_value_counts or {}).get(id_) != 0 for file in files)
    yield test + f" OR {quote(column.name)} IS NULL" * has_nulls


def _number(bound: bytes) -> int:
    return int.from_bytes(bound, "little", signed=True)


def covering(ranges: Sequence[tuple[Value, Value]]) -> list[tuple[Value, Value]]:
    """Joins the ranges across all but the widest gaps."""
    apart: list[tuple[Value, Value]] = []
    for low, high in sorted(ranges):
        if apart and low <= apart[-1][1]:
            low, high = apart[-1][0], max(high, apart.pop()[1])
        apart.append((low, high))
    gaps: list[tuple[int, int]] = [
        (_place(apart[index][0]) - _place(apart[index - 1][1]), index) for index in range(1, len(apart))
    ]
    # Each range is tested on every row, so a gap must be wide enough to hold a row group.
    wide: int = (_place(apart[-1][1]) - _place(apart[0][0])) // (4 * _MAX_RANGES)
    cuts = [0, *sorted(index for gap, index in nlargest(_MAX_RANGES - 1, gaps) if gap > wide), len(apart)]
    return [(apart[start][0], apart[end - 1][1]) for start, end in pairwise(cuts)]


def _place(value: str | int) -> int:
    return int.from_bytes(value.encode()[:48].ljust(48, b"\0")) if isinstance(value, str) else int(value)
