"""What a table with partitions must write after rows were appended to its inputs."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from functools import singledispatch

from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from lakehouse.declaring.table import Frames, Output
from lakehouse.operators.changes import Changes
from lakehouse.operators.rows import Rows
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import Grain
from lakehouse.plans.roots import Mode, TimedRoot
from lakehouse.spark.comparing.difference import with_sign


@dataclass(frozen=True)
class Appends:
    rows: Rows
    added: Frames
    """The appended rows of each input that has any."""

    count_added: int
    late: Set[str]
    """The inputs with a new row below their earlier watermark."""

    watermarks_before: Watermarks
    stored: Callable[[], DataFrame]
    """Reads the table's own rows in the partitions that are affected."""

    schema: StructType
    grain: Grain
    without_nulls: Mapping[str, Set[str]]
    """For some inputs, the columns in which no appended row is null."""

    def as_changes(self) -> Changes:
        return Changes(self.rows, {name: with_sign(rows, 1) for name, rows in self.added.items()}, may_give_up=False)


@singledispatch
def on_append(root: TimedRoot, appends: Appends) -> Output:
    """Each operator registers its one rule, unless its rows are held until they are decided and then computed once."""
    if root.mode is not Mode.HOLD:
        raise TypeError(f"{type(root).__name__} has no rule for appends")
    return Output(appends.rows.of(root, True))
