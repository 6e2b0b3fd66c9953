"""Fetches a few values as SQL constants, by which a later query can skip files."""

import re
from typing import NamedTuple

from pyspark.sql import DataFrame

# A value of these types is the same after a cast to text and back.
_HAS_TEXT = re.compile(r"boolean|(tiny|small|big)?int|float|double|decimal\(\d+,\d+\)|string|date|timestamp(_ntz)?")


class Spelled(NamedTuple):
    type: str
    digits: str | None
    """Its text in hexadecimal, so that no character needs care. None for a null, and if its type has no text."""

    @property
    def is_known(self) -> bool:
        return bool(_HAS_TEXT.fullmatch(self.type))

    @property
    def text(self) -> str | None:
        return None if self.digits is None else bytes.fromhex(self.digits).decode(errors="replace")

    @property
    def sql(self) -> str:
        value = "NULL" if self.digits is None else f"string(X'{self.digits}')"
        return f"CAST({value} AS {self.type})"


def spelled(row: DataFrame) -> list[Spelled]:
    """The values of a frame that has exactly one row."""
    types = [field.dataType.simpleString() for field in row.schema]
    texts = (f"hex(string(_{n}))" if _HAS_TEXT.fullmatch(type_) else "string(NULL)" for n, type_ in enumerate(types))
    numbered = row.toDF(*(f"_{n}" for n in range(len(types))))
    return list(map(Spelled, types, numbered.selectExpr(*texts).collect()[0]))
