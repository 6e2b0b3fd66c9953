"""What is known of a query's columns without Spark."""

from collections.abc import Sequence
from dataclasses import dataclass

WHOLE_NUMBERS = ("tinyint", "smallint", "int", "bigint")


@dataclass(frozen=True)
class Column:
    name: str | None
    """None if Spark makes up its name."""

    type: str | None = None
    """As Spark spells it, if it is known. "exact" stands for some whole number or decimal."""

    is_exact: bool = True
    """Whether the same rows always give it the same value, unlike a sum of floats."""

    @property
    def can_be_key(self) -> bool:
        return self.is_exact and "map<" not in (self.type or "")


@dataclass(frozen=True)
class Columns:
    known: Sequence[Column] = ()
    is_open: bool = True
    """Whether there may be others, in which case the positions of the known ones mean nothing."""

    def index(self, name: str) -> int | None:
        found = [i for i, column in enumerate(self.known) if column.name and column.name.lower() == name.lower()]
        return found[0] if len(found) == 1 else None

    def named(self, index: int, actual: Sequence[str]) -> str:
        """The name of a known column among the `actual` ones that Spark gives."""
        if not self.is_open:
            return actual[index]
        return next(name for name in actual if name.lower() == (self.known[index].name or "").lower())

    def can_name(self, index: int) -> bool:
        return not self.is_open or self.index(self.known[index].name or "") == index


def is_exact_number(type_: str | None) -> bool:
    return type_ is not None and (type_ in WHOLE_NUMBERS or type_.startswith(("decimal", "exact")))


def are_alike(one: str | None, other: str | None) -> bool:
    """Whether values of these types are known to be equal only if they are the same."""
    return (one == other and one not in (None, "exact")) or (one in WHOLE_NUMBERS and other in WHOLE_NUMBERS)
