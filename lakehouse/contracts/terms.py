"""Values written out down to the columns that they come from. Two that are computed alike are one object."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lakehouse.contracts.findings import Breach
from lakehouse.contracts.operators import Expression
from lakehouse.sql import functions

# These give a value that one of the group's rows has.
PICKING = ("max", "min", "first", "last", "first_value", "last_value", "any_value")

_TRANSPARENT = ("#alias", "outer", "knownnullable", "knownnotnull", "precisetimestampconversion")
_DIGITS = {"tinyint": 3, "smallint": 5, "int": 10, "bigint": 19}


@dataclass(frozen=True, eq=False)
class Term:
    """Its `name` is that of an `Expression`, or `#either` for one of several values, as in a union."""

    name: str
    arguments: Sequence["Term"] = ()
    text: str = ""
    type: str | None = None
    """Known for an input's column, and after a cast."""

    behind: frozenset[str] = frozenset()
    """The inputs' columns that it is computed from."""

    has_column: bool = False
    clock: str | None = None
    """The call by which it reads the clock, or anything else that is the same for all rows of a run."""

    @property
    def constant(self) -> str | None:
        if self.name == "#cast":
            return self.arguments[0].constant
        return self.text if self.name == "#constant" else None

    def shown(self, depth: int = 3) -> str:
        """As a user might have written it."""
        if self.name in ("#column", "#constant"):
            return self.text
        if not (self.arguments and depth) and self.name.startswith("#"):
            return "..."
        parts = [each.shown(depth - 1) for each in self.arguments if each.constant != "UTC"] if depth else ["..."]
        if self.name in ("#cast", "#field"):
            return f"cast({parts[0]} as {self.text})" if self.name == "#cast" else f"{parts[0]}.{self.text}"
        if self.name.startswith("#"):
            return next((part for part, each in zip(parts, self.arguments, strict=False) if each.has_column), parts[0])
        return f" {self.name} ".join(parts) if not self.name[0].islower() else f"{self.name}({', '.join(parts)})"


class Comparison(NamedTuple):
    """A part of a condition, all of whose parts must hold. Its `symbol` is `=`, `<=>` or `<=`."""

    symbol: str
    left: Term
    right: Term


Columns = Mapping[int | None, Term]


def column(name: str, type_: str | None = None, *, is_input: bool = False) -> Term:
    return Term("#column", (), name, type_, frozenset([name] if is_input else ()), has_column=True)


def conjuncts(condition: Expression) -> Iterator[Expression]:
    waiting = [condition]
    while waiting:
        if (part := waiting.pop()).name == "AND":
            waiting += reversed(part.arguments)
        else:
            yield part


def comparisons(part: Term) -> Iterator[Comparison]:
    """What follows from a part of a condition. A strict comparison implies the one that is not."""
    if part.name == "between":
        value, lower, upper = part.arguments
        yield from (Comparison("<=", lower, value), Comparison("<=", value, upper))
    elif part.name in ("<", "<=", ">", ">="):
        yield Comparison("<=", *(part.arguments if part.name.startswith("<") else reversed(part.arguments)))
    elif part.name in ("=", "<=>", "equal_null"):
        yield Comparison("=" if part.name == "=" else "<=>", *part.arguments)


class Terms:
    """Makes terms, and refuses one that is neither the same each time nor a mere stamp of the clock."""

    def __init__(self) -> None:
        self._made: dict[tuple[object, ...], Term] = {}

    def of(self, expression: Expression, columns: Columns, place: object = None) -> Term:
        """`place` tells this operator's aggregates from those that read alike in another."""
        if expression.name == "#column":
            return columns.get(expression.id) or column(expression.text)
        arguments = [self.of(each, columns, place) for each in expression.arguments]
        if expression.name == "#alias" and expression.text == "session_window":
            return self.fresh("#other", arguments)  # It reads as one row's bounds, but a group by it merges rows.
        if expression.name in _TRANSPARENT:
            return arguments[0]
        if expression.name == "#cast" and _holds_all(expression.text, arguments[0].type):
            return arguments[0]
        if expression.name == "#field" and (field := fields_of(arguments[0]).get(expression.text)):
            return field
        if expression.name in ("#other", "#subquery", "#over"):
            place = object()
        elif expression.name not in functions.AGGREGATES:
            place = None
        return self._term(expression.name, arguments, expression.text, place)

    def either(self, values: Sequence[Term], place: object) -> Term:
        """One of the values. Where they are built alike, the choice moves inwards: a window's end follows its start."""
        first = values[0]
        if all(value is first for value in values):
            return first
        shapes = {(value.name, len(value.arguments)) for value in values}
        if len(shapes) == 1 and first.name in ("named_struct", "+", "-"):
            choices = zip(*(value.arguments for value in values), strict=True)
            return self._term(first.name, [self.either(choice, place) for choice in choices])
        return self._term("#either", values, place=place)

    def fresh(self, name: str, sources: Sequence[Term]) -> Term:
        """A value of which nothing is known but what it is made from."""
        return self._term(name, sources, place=object())

    def _term(self, name: str, arguments: Sequence[Term], text: str = "", place: object = None) -> Term:
        key = (name, tuple(arguments), text, place)
        if key not in self._made:
            has_column = name == "#subquery" or any(each.has_column for each in arguments)
            clock = _clock_in(name, arguments, text) or next((each.clock for each in arguments if each.clock), None)
            if clock and has_column:
                raise clock_breach(clock)
            behind = frozenset[str]().union(*(each.behind for each in arguments))
            self._made[key] = Term(name, arguments, text, _type_of(name, arguments, text), behind, has_column, clock)
        return self._made[key]


def fields_of(struct: Term) -> dict[str | None, Term]:
    if struct.name != "named_struct":
        return {}
    return {name.constant: value for name, value in zip(struct.arguments[::2], struct.arguments[1::2], strict=False)}


def clock_breach(clock: str) -> Breach:
    return Breach(
        clock,
        "depends on the clock or the session, so a rebuild would give other rows",
        "Only a column that is just a stamp may use it. Leave the rest to whoever reads the table, or use retention=.",
    )


def _clock_in(name: str, arguments: Sequence[Term], text: str) -> str | None:
    texts = ["" if each.constant == "0x" else each.constant for each in arguments]
    if name == "#cast":
        is_time = text in ("date", "timestamp", "timestamp_ntz")
        return f"'{texts[0]}'" if is_time and functions.may_mean_today(texts[0]) else None
    cause = functions.varies_with(name, texts)
    if cause == functions.BY_CHANCE:
        why = f"depends on {cause}, so a rebuild would give other rows"
        raise Breach(f"{name}()", why, "Derive the value from the row, as with a hash.")
    return f"{name}()" if cause else None


def _type_of(name: str, arguments: Sequence[Term], text: str) -> str | None:
    if name == "#cast":
        return text
    types = {each.type for each in (arguments[:1] if name in PICKING else arguments)}
    return types.pop() if name in (*PICKING, "coalesce", "#either") and len(types) == 1 else None


def _holds_all(wide: str, narrow: str | None) -> bool:
    """Whether a cast changes no value."""
    if narrow is None or wide == narrow:
        return narrow is not None
    if (narrow, wide) in (("float", "double"), ("timestamp_ntz", "timestamp")):
        return True
    if wide in _DIGITS and narrow not in _DIGITS:
        return False
    room, needed = (15, 0) if wide == "double" else _digits(wide), _digits(narrow)
    return bool(room and needed and room[0] >= needed[0] and room[1] >= needed[1])


def _digits(type_: str) -> tuple[int, int] | None:
    """How many digits a type has before and after the point."""
    if found := re.fullmatch(r"decimal\((\d+),(\d+)\)", type_):
        return int(found[1]) - int(found[2]), int(found[2])
    return (_DIGITS[type_], 0) if type_ in _DIGITS else None
