"""What an operator can ask of a table that it reads."""

from abc import ABC, abstractmethod

import pyarrow as pa
from pyspark.sql import DataFrame

from lakehouse.caching import cached_property
from lakehouse.declaring.table import Frames
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.spark.columns import union
from lakehouse.spark.keys.listed import Listed


class InputRows(ABC):
    """An input at one snapshot, in the columns and at the times that a batch may need."""

    def __init__(self, size: int = 0) -> None:
        """`size` is in bytes or in rows, alike for all inputs of the batch."""
        self.size = size
        self._found: list[tuple[pa.Table, Ranges, DataFrame | None]] = []

    @cached_property
    def all(self) -> DataFrame:
        """It is made on first use, since each frame costs Spark a table load and an analysis."""
        return self._read()

    def at(self, times: Ranges) -> DataFrame:
        """Its rows at these event times. A short stretch is looked up. If it knows no event time, all its rows."""
        return self.all

    def count(self, times: Ranges = ALL_TIME) -> int:
        """About how many rows it has, as far as metadata tells."""
        return 0

    def look_up(self, keys: pa.Table, times: Ranges = ALL_TIME) -> DataFrame | None:
        """Its rows that have one of the keys, or None if it must be scanned. A batch often asks for the same twice."""
        for earlier_keys, earlier_times, found in self._found:
            if earlier_times == times and earlier_keys.equals(keys):
                return found
        self._found.append((keys, times, found := self._look_up(keys, times)))
        return found

    @abstractmethod
    def _read(self) -> DataFrame: ...

    def _look_up(self, keys: pa.Table, times: Ranges) -> DataFrame | None:
        return None


class Given(InputRows):
    def __init__(self, frames: Frames, name: str) -> None:
        super().__init__()
        self._frames, self._name = frames, name

    def _read(self) -> DataFrame:
        return self._frames[self._name]


class WithAdded(InputRows):
    """An input together with the rows that have been appended to it since."""

    def __init__(self, old: InputRows, added: DataFrame) -> None:
        super().__init__(old.size)
        self._old, self._added = old, added

    def at(self, times: Ranges) -> DataFrame:
        return union([self._old.at(times), self._added])

    def _read(self) -> DataFrame:
        return union([self._old.all, self._added])

    def _look_up(self, keys: pa.Table, times: Ranges) -> DataFrame | None:
        found = self._old.look_up(keys, times)
        return None if found is None else union([found, Listed(found.sparkSession, keys).select(self._added)])


def given(frames: Frames) -> dict[str, InputRows]:
    return {name: Given(frames, name) for name in frames}
