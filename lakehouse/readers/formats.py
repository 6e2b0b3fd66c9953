"""What the readers of the file formats have in common."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
from pyspark.sql import DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.readers.options import ReadOptions


@dataclass(frozen=True)
class Request:
    schema: StructType
    options: ReadOptions
    reader: Callable[[], DataFrameReader]

    def lines(self, paths: Sequence[str]) -> DataFrame:
        """The lines that are not blank, in the column `value`."""
        return self.reader().text(list(paths)).where(F.col("value").rlike(r"\S"))


class Layout(Hashable, Protocol):
    """What the start or the footer of a file says of its form. Files of equal layout are read together."""

    def read(self, paths: Sequence[str], request: Request) -> DataFrame: ...


class Opener(Protocol):
    def stream(self) -> pa.NativeFile:
        """The content, decompressed."""

    def seekable(self) -> pa.NativeFile: ...


Inspect = Callable[[Opener, Request], Layout]
"""Looks at one file on the driver. Raises `Refused` if none of it can be read."""


def loose(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return "".join(character for character in name.casefold() if character.isalnum())


def match_columns(found: Sequence[str], schema: StructType) -> dict[str, int]:
    """For each declared column that a file has, its position there. An exact name comes first."""
    exact = {name: found.index(name) for name in schema.names if name in found}
    others = {loose(name): index for index, name in reversed(list(enumerate(found))) if name not in exact}
    return {name: others[loose(name)] for name in schema.names if loose(name) in others} | exact
