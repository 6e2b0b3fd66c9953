"""Binds the names in an expression to the tables that it reads."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from lakehouse.column_names import quote
from lakehouse.plans.nodes import Node
from lakehouse.sql import functions
from lakehouse.sql.columns import Column, is_exact_number
from lakehouse.sql.expressions import TIME_WINDOWS, bare, call_in, called, depends_on_order, is_aggregate, parts_of
from lakehouse.sql.parsing import Unproven

ELSEWHERE = -1
"""Stands for a slot, in a term whose value does not come from the rows of slots alone."""

_KEEP_EXACTNESS = ("abs", "coalesce", "greatest", "if", "ifnull", "least", "nullif", "nvl", "round")
# The types of the functions that keys are usually made with.
_GIVES = {
    "date": ("date", "date_sub", "last_day", "to_date", "trunc"),
    "timestamp": ("date_trunc",),
    "string": ("concat_ws", "date_format", "lower", "md5", "split_part", "upper"),
    "bigint": ("count", "day", "hour", "month", "year"),
}
_UNKNOWN = Column(None)


class Correlated(Exception):
    """A query names a column of one that encloses it, so it cannot be computed on its own."""


@dataclass(frozen=True, eq=False)
class Slot:
    """A place where a SELECT reads a table or a subquery. Its SQL calls that frame `_s<index>`."""

    node: Node
    alias: str
    names: Sequence[str] = ()
    """The names that an alias such as `t(a, b)` gives its columns."""

    subquery: exp.Expr | None = None
    """Its syntax with its brackets, if it stands in an expression."""


@dataclass(frozen=True)
class Term:
    """An expression, with what it reads."""

    sql: str
    identity: str
    """Equal for terms that are the same but for layout and qualifiers."""

    slots: frozenset[int]
    value: Column = _UNKNOWN
    column: int | None = None
    """If it is one known column of its slot, that one's index."""

    is_plain: bool = False
    """Whether it is one column, and so null wherever its slot has no row."""

    one_of: frozenset[str] = frozenset()
    """If it is the first of some plain columns that is not null, their identities."""

    is_bound: bool = True
    """Whether it means the same in any select list over its FROM and WHERE. An alias or an aggregate does not."""

    node: exp.Expr | None = field(default=None, compare=False)

    @property
    def slot(self) -> int | None:
        """The only slot that it reads, if it can be computed from that alone."""
        return min(self.slots) if len(self.slots) == 1 and ELSEWHERE not in self.slots and self.is_bound else None


@dataclass
class Scope:
    """The columns that a SELECT can name. It grows as its FROM is read."""

    outer: "Scope | None" = None
    stands_alone: bool = True
    """Whether naming a column of `outer` raises `Correlated`."""

    visible: list[Term] = field(default_factory=list)
    """What a star stands for."""

    by_alias: dict[str, list[Term]] = field(default_factory=dict)
    open: dict[str, int] = field(default_factory=dict)
    """The slots, by alias, that may have columns beside the known ones."""

    aliases: Sequence[str] = ()
    """The names that its select list gives."""

    exact_subqueries: set[int] = field(default_factory=set)
    """The ids of those that are known to give the same for the same rows."""

    has_guessed: bool = False
    """Whether a name, here or in a subquery, could not be traced because not all columns are known."""

    def find(self, node: exp.Column) -> Term | None:
        """The column or field that a name means, if it is known to be one of this scope's."""
        first, *rest = [part.name.lower() for part in node.parts]
        if rest and first in self.by_alias and (found := _named(self.by_alias[first], rest[0])):
            return _field(found, rest[1:])
        return _field(found, rest) if (found := _named(self.visible, first)) else None

    def resolve(self, node: exp.Column) -> Term:
        first, *rest = [part.name.lower() for part in node.parts]
        if found := self.find(node):
            return found
        if rest and first in self.open:
            return _field(_unknown(self.open[first], first, rest[0]), rest[1:])
        if first in (*self.aliases, *TIME_WINDOWS, "grouping__id"):
            # A lateral alias and a column of an enclosing query can have one name. Such a query is not taken apart.
            if self.outer and self.stands_alone and self.outer.knows(node):
                raise Correlated
            if self.open and first in self.aliases:
                self._note_guess()
            return Term(node.name, ".".join([first, *rest]), frozenset([ELSEWHERE]), is_bound=False)
        if self.outer and self.outer.knows(node):
            if self.stands_alone:
                raise Correlated
            if not self.open or (rest and first not in self.by_alias):
                return self.outer.resolve(node)
        elif not self.open:
            raise Unproven(f"the name {'.'.join(part.name for part in node.parts)}, which is no column")
        elif len(self.open) == 1:
            ((alias, slot),) = self.open.items()
            return _field(_unknown(slot, alias, first), rest)
        self._note_guess()
        return Term(node.name, ".".join([first, *rest]), frozenset([ELSEWHERE]))

    def _note_guess(self) -> None:
        self.has_guessed = True
        if self.outer and not self.stands_alone:
            self.outer._note_guess()

    def knows(self, node: exp.Column) -> bool:
        """Whether the name may be one of this scope's or an enclosing one's."""
        is_possible = self.find(node) or (self.open and (not node.table or node.parts[0].name.lower() in self.open))
        return bool(is_possible or (self.outer and self.outer.knows(node)))

    def term(self, node: exp.Expr, text: Callable[[exp.Expr], str]) -> Term:
        if isinstance(inner := bare(node), exp.Column):
            return replace(self.resolve(inner), sql=text(inner), node=inner)
        parts = list(parts_of(inner))
        read = [self.resolve(part) for part in parts if isinstance(part, exp.Column)]
        is_beyond_row = any(is_aggregate(part) or isinstance(part, exp.Window) for part in parts)
        is_multiplying = any(called(part) in (*functions.GENERATORS, *TIME_WINDOWS) for part in parts)
        is_elsewhere = is_beyond_row or is_multiplying or any(isinstance(part, exp.Query) for part in parts)
        is_exact = all(term.value.is_exact for term in read) and all(map(self._is_exact, parts))
        return Term(
            text(inner),
            self.identity(inner),
            frozenset[int]([ELSEWHERE] * is_elsewhere).union(*(term.slots for term in read)),
            Column(None, self._type(inner), is_exact),
            one_of=self._coalesced(inner),
            is_bound=not is_beyond_row and all(term.is_bound for term in read),
            node=inner,
        )

    def identity(self, node: exp.Expr) -> str:
        return " ".join(self._words(node))

    def _words(self, node: exp.Expr) -> Iterator[str]:
        for part in parts_of(node, until=lambda part: isinstance(part, exp.Column)):
            if isinstance(part, exp.Column):
                yield self.resolve(part).identity
            elif isinstance(part, exp.Query):
                yield f"query@{id(part)}"
            elif not isinstance(part, exp.Paren):
                yield f"{part.key}{[(key, _plain(part, key)) for key, value in sorted(part.args.items()) if value]}"

    def _coalesced(self, node: exp.Expr) -> frozenset[str]:
        if called(node) not in ("coalesce", "ifnull", "nvl"):
            return frozenset()
        terms = [self.term(argument, lambda _: "") for argument in node.expressions]
        return frozenset[str]().union(*(t.one_of for t in terms)) if all(t.one_of for t in terms) else frozenset()

    def _type(self, node: exp.Expr) -> str | None:
        name = called(node)
        if isinstance(node, exp.Cast) and (type_ := node.to.sql("spark").lower()) in (*_GIVES, "int"):
            return type_
        if name in ("min", "max") and isinstance(argument := bare(node.expressions[0]), exp.Column):
            return self.resolve(argument).value.type
        if known := next((type_ for type_, names in _GIVES.items() if name in names), None):
            return known
        return "exact" if self._is_exact_number(node) else None

    def _is_exact(self, part: exp.Expr) -> bool:
        if id(part) in self.exact_subqueries:
            return True
        if isinstance(part, exp.Query):  # Its own names are not bound here, so any sum counts as one of floats.
            return not any(called(each) in functions.AGGREGATES - functions.EXACT for each in part.walk())
        if called(part) in functions.ADDING:
            return all(map(self._is_exact_number, part.expressions))
        return not (called(part) in functions.ROUNDED or depends_on_order(part))

    def _is_exact_number(self, node: exp.Expr) -> bool:
        """Whether the expression is sure to be a whole number or a decimal."""
        node = call_in(bare(node))
        name = called(node)
        if isinstance(node, exp.Column):
            return is_exact_number(self.resolve(node).value.type)
        if isinstance(node, exp.Literal):
            return node.is_number and "e" not in node.name.lower()
        if isinstance(node, exp.Cast):
            return node.is_type(*exp.DataType.INTEGER_TYPES, exp.DataType.Type.DECIMAL)
        if isinstance(node, exp.Case):
            results = [*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default") or exp.Null()]
            return all(map(self._is_exact_number, results))
        if name in (*_KEEP_EXACTNESS, "sum", "min", "max"):
            return all(map(self._is_exact_number, node.expressions[name == "if" :]))
        if isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Mod | exp.Neg | exp.Distinct):
            return all(map(self._is_exact_number, node.iter_expressions()))
        return isinstance(node, exp.Null) or name in ("count", "count_if", "length", "rank", "dense_rank")


def columns_of(slot: Slot, index: int) -> list[Term]:
    columns = slot.node.columns
    known = columns.known
    if slot.names and columns.is_open:
        return [_unknown(index, slot.alias, name) for name in slot.names]
    if slot.names:
        known = [replace(column, name=name) for column, name in zip(known, slot.names, strict=False)]
    return [
        replace(_unknown(index, slot.alias, column.name or f" {number}"), value=column, column=number)
        for number, column in enumerate(known)
    ]


def _unknown(slot: int, alias: str, name: str) -> Term:
    identity = f"#{slot}.{name.lower()}"
    sql = f"{quote(alias)}.{quote(name)}"
    return Term(sql, identity, frozenset([slot]), Column(name), is_plain=True, one_of=frozenset([identity]))


def _named(terms: Sequence[Term], name: str) -> Term | None:
    return next((term for term in terms if (term.value.name or "").lower() == name), None)


def _field(term: Term, path: Sequence[str]) -> Term:
    if not path:
        return term
    value = Column(path[-1], is_exact=term.value.is_exact)
    return Term(term.sql, ".".join([term.identity, *path]), term.slots, value)


def _plain(node: exp.Expr, key: str) -> object:
    """An argument of a node, without the nodes in it."""
    value = node.args[key]
    if isinstance(value, list | exp.Expr):
        return len(value) if isinstance(value, list) else "."
    return str(value).lower() if isinstance(node, exp.Anonymous | exp.Identifier) else value
