"""`lh.union`: the rows of several tables in one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField

from lakehouse.declaring.code.user_code import blaming
from lakehouse.declaring.features.joining import require_fitting
from lakehouse.declaring.options import Options, a_stream, common, declaring
from lakehouse.declaring.table import Delta, Frames, Input, Output, Table, Timed
from lakehouse.errors import DeclarationError
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.spark import columns


def union(name: str, tables: Sequence[Table], **options: Unpack[Options]) -> Table:
    """All rows of `tables`, each written as soon as it comes. Columns match by name, and a missing one is null."""
    with declaring(name):
        if not isinstance(tables, list | tuple) or not tables:
            raise DeclarationError(f"The tables are {tables!r}. Give a list, such as [web, app].")
        (first, event_time, grain), *others = [a_stream(table, "An item of the list") for table in tables]
        for table, time, _ in others:
            if time.lower() != event_time.lower():
                raise DeclarationError(
                    f"The event time is {event_time} in {first.name}, and {time} in {table.name}. "
                    "Give them one name in the source's parse=, or with an lh.query."
                )
        if len(inputs := {table.name: Input(table) for table in tables}) < len(tables):
            raise DeclarationError("The list has a table twice, which would double its rows. Give each once.")
        return Union(**common(name, "union", options, grain), event_time=event_time, inputs=inputs)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Union(Timed):
    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        return self._stacked({name: frames[name] for name in self.inputs})

    def on_append(self, delta: Delta) -> Output:
        # With the stored columns among them, the new rows get the types that all inputs together have given.
        nulls = (F.lit(None).cast(field.dataType).alias(field.name) for field in delta.schema)
        return self._stacked({self.name: next(iter(delta.new.values())).select(*nulls).limit(0), **delta.new})

    def _stacked(self, frames: Mapping[str, DataFrame]) -> Output:
        own = {name: rows.drop(*columns.ADDED_COLUMNS) for name, rows in frames.items()}
        by_name: defaultdict[str, list[tuple[str, StructField]]] = defaultdict(list)
        for table, rows in own.items():
            for field in rows.schema:
                by_name[field.name.lower()].append((table, field))
        with blaming(self):
            for fields in by_name.values():
                require_fitting(fields)
        return Output(columns.union(own.values()))
