"""Aggregates whose value depends on the order of their rows, such as `first` and `collect_list`."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from lakehouse.sql.expressions import bare, call_in, called
from lakehouse.sql.parsing import reference
from lakehouse.sql.ties.keys import Types, Value, keys_of
from lakehouse.sql.ties.rows import Entry

_FIRSTS, _LASTS = ("any_value", "first", "first_value"), ("last", "last_value")
_LISTS, _TEXTS = ("array_agg", "collect_list"), ("listagg", "string_agg")
_EXTREMES = ("max_by", "min_by")
_NAMES = (*_FIRSTS, *_LASTS, *_LISTS, *_TEXTS, *_EXTREMES, "collect_set", "mode", "nth_value")
_FORGET_ORDER = ("array_contains", "array_max", "array_min", "array_size", "array_sort", "cardinality", "size")


@dataclass(frozen=True)
class Call:
    """A call of an aggregate, with its FILTER and the like but without any OVER."""

    node: exp.Expr

    @property
    def name(self) -> str:
        return called(call_in(self.node))

    @property
    def arguments(self) -> list[exp.Expr]:
        given = call_in(self.node).expressions
        return [*given[0].expressions, *given[1:]] if self.is_distinct else given

    @property
    def value(self) -> str:
        return reference(self.arguments[0])

    @property
    def is_distinct(self) -> bool:
        return any(isinstance(argument, exp.Distinct) for argument in call_in(self.node).expressions)

    @property
    def skips_nulls(self) -> bool:
        is_asked = self.name in (*_FIRSTS, *_LASTS) and [bare(each) for each in self.arguments[1:]] == [exp.true()]
        return is_asked or self._around(exp.IgnoreNulls) is not None

    @property
    def test(self) -> str:
        """The condition of its FILTER, or an empty text."""
        return reference(found.expression.this) if (found := self._around(exp.Filter)) else ""

    @property
    def order(self) -> list[str]:
        """The entries of its WITHIN GROUP."""
        found = self._around(exp.WithinGroup)
        return list(map(reference, found.expression.expressions)) if found and found.expression else []

    @property
    def has_ties(self) -> bool:
        """Whether the order of its rows can show in the query's result."""
        if self.name == "mode":
            return not self.order and [bare(each) for each in self.arguments[1:]] in ([], [exp.false()])
        whole = self.node.parent if isinstance(self.node.parent, exp.Window) else self.node
        user = whole.parent or whole
        is_forgotten = called(user) == "sort_array" or (called(user) in _FORGET_ORDER and not user.find(exp.Lambda))
        if self.name in (*_LISTS, "collect_set") and is_forgotten and whole.index == 0:
            return False
        is_in_order = self.name in _TEXTS and self.is_distinct and self.order
        return self.name in _NAMES and bool(self.arguments) and not is_in_order

    @property
    def needs_places(self) -> bool:
        """Whether one answer takes an order of the rows, and not only of its own values."""
        return not (self.name in ("mode", "collect_set") or (self.is_distinct and self.name in (*_LISTS, *_TEXTS)))

    @property
    def follows_order(self) -> bool:
        """Whether a person who sorts its rows expects that to show."""
        return self.needs_places and self.name not in ("any_value", *_EXTREMES) and not self.order

    def _around(self, kind: type[exp.Expr]) -> exp.Expr | None:
        node = self.node
        while not isinstance(node, kind | exp.Anonymous):
            node = node.this
        return node if isinstance(node, kind) else None


def argument_keys(types: Types, select: exp.Expr | None, calls: Sequence[Call]) -> list[str]:
    """Sort keys for a group's rows, made of all that `calls` take from them. So they all see the rows in one order."""
    listed = {}
    for call in calls:
        # A row that the FILTER leaves out may be one for which the value fails.
        value = f"CASE WHEN {call.test} THEN {call.value} END" if call.test else call.value
        listed[types.parsed.filled(value)] = value
    values = list(listed.values())
    return keys_of(types.values(values, types.of_rows(select, values))) if values else []


def by_own_values(call: Call, over: str = "") -> str:
    """The text of a call that does not `need_places`."""
    tail = _tail(call, over)
    if call.name == "mode":
        return f"mode({call.value}, true){tail}"
    if call.name in _TEXTS:
        return f"{_as_written(call)} WITHIN GROUP (ORDER BY {call.value}){tail}"
    return f"sort_array({_as_written(call)}{tail})"


def in_order(call: Call, value: Value, order: Sequence[Entry], over: str = "") -> str:
    """The text of a call that takes its rows in this `order`. `value` is its first argument."""
    name, tail = call.name, _tail(call, over)
    if name in _TEXTS and not over:
        return f"{_as_written(call)} WITHIN GROUP (ORDER BY {', '.join([*call.order, *map(str, order)])}){tail}"
    place = f"struct({', '.join(entry.sql for entry in order)})"
    if name in _EXTREMES:
        rank = reference(call.arguments[1])
        return f"{name}({value.sql}, {_unless_null(rank, f'struct({rank}, {place})')}){tail}"
    if name in (*_FIRSTS, *_LASTS) and all(map(_is_ascending, order)):
        place = _unless_null(value.sql, place) if call.skips_nulls else place
        return f"{'min_by' if name in _FIRSTS else 'max_by'}({value.sql}, {place}){tail}"
    values = _sorted_values(value, order, tail, skips_nulls=call.skips_nulls or name in (*_LISTS, *_TEXTS))
    if name in _LISTS:
        return values
    if name in _TEXTS:
        separator = reference(call.arguments[1]) if call.arguments[1:] else "''"
        return f"if(size({values}) = 0, NULL, array_join({values}, coalesce({separator}, '')))"
    position = reference(call.arguments[1]) if name == "nth_value" else "1" if name in _FIRSTS else "-1"
    return f"try_element_at({values}, {position})"


def _sorted_values(value: Value, order: Sequence[Entry], tail: str, *, skips_nulls: bool) -> str:
    fields = [f"{entry.sql} AS _{index}" for index, entry in enumerate(order)]
    element = f"struct({', '.join(fields)}, {value.sql} AS _value)"
    collected = f"collect_list({_unless_null(value.sql, element) if skips_nulls else element}){tail}"
    if value.has_order and all(map(_is_ascending, order)):
        return f"sort_array({collected})._value"
    cases = " ".join(_comparison(f"_one._{index}", f"_other._{index}", entry) for index, entry in enumerate(order))
    return f"array_sort({collected}, (_one, _other) -> CASE {cases} ELSE 0 END)._value"


def _comparison(one: str, other: str, entry: Entry) -> str:
    lesser, null = (1 if entry.is_descending else -1), (-1 if entry.has_nulls_first else 1)
    return (
        f"WHEN {one} < {other} THEN {lesser} WHEN {one} > {other} THEN {-lesser} "
        f"WHEN ({one} IS NULL) != ({other} IS NULL) THEN if({one} IS NULL, {null}, {-null})"
    )


def _is_ascending(entry: Entry) -> bool:
    return entry.has_nulls_first and not entry.is_descending


def _unless_null(value: str, result: str) -> str:
    return f"CASE WHEN ({value}) IS NOT NULL THEN {result} END"


def _as_written(call: Call) -> str:
    return f"{call.name}({', '.join(map(reference, call_in(call.node).expressions))})"


def _tail(call: Call, over: str) -> str:
    return (f" FILTER (WHERE {call.test})" if call.test else "") + over
