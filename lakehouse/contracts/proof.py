"""Follows a plan from its inputs to its result. Each step that mixes rows must be one that the contract allows."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, Self, TypeVar

from lakehouse.contracts.findings import NOT_DETERMINISTIC, Breach, Finding
from lakehouse.contracts.operators import CONSTANT_ROWS, INPUT, Expression, Operator, Plan
from lakehouse.contracts.terms import (
    Columns,
    Comparison,
    Term,
    Terms,
    clock_breach,
    column,
    comparisons,
    conjuncts,
    fields_of,
)

INNER, LEFT, FULL = "Inner", "LeftOuter", "FullOuter"

# These keep each row as it is.
_PASSING = (
    *("SubqueryAlias", "View", "Sort", "LocalLimit", "Repartition", "RepartitionByExpression", "RebalancePartitions"),
    *("ResolvedHint", "CollectMetrics", "CTERelationDef", "EventTimeWatermark", "PipeOperator"),
)
# A condition above one of these holds for the joins below it too.
_UNDER_CONDITIONS = ("Project", "Filter", "SubqueryAlias", "ResolvedHint", "Sort")
_ONLY_LEFT = ("LeftSemi", "LeftAnti")


class Scope(ABC):
    """Which input rows a row may depend on. A method gives None for a step that would leave that without bounds."""

    @abstractmethod
    def grouped(self, keys: Sequence[Term]) -> Self | None:
        """After each row has seen those that are equal in `keys`."""

    def framed(self, keys: Sequence[Term], calls: Sequence[Term]) -> Self | None:
        """The same for window functions, whose frames may hold fewer rows."""
        return self.grouped(keys)

    @abstractmethod
    def joined(self, other: Self, on: Sequence[Comparison], how: str) -> Self | None:
        """`how` is `INNER`, `LEFT` or `FULL`."""

    @abstractmethod
    def meeting(self, on: Sequence[Comparison]) -> Self:
        """After a filter, or an inner join with rows that read no input."""

    @classmethod
    @abstractmethod
    def stacked(cls, parts: Sequence[tuple[Self, Sequence[Term]]], columns: Sequence[Term]) -> Self | None:
        """After a union, whose `columns` are those of its parts, by position."""


S = TypeVar("S", bound=Scope)


class Contract(NamedTuple, Generic[S]):
    of_input: Callable[[str, Mapping[str, Term]], S]
    """Given an input's name, and its columns by theirs in lower case."""

    why: str
    """What is wrong with a step that mixes rows."""

    advice: str
    advice_on_copies: str


@dataclass(frozen=True)
class Rows(Generic[S]):
    output: Sequence[tuple[int | None, Term]]
    scope: S | None = None
    """None if they read no input, or in a subquery only what the row outside it may read."""

    @property
    def terms(self) -> list[Term]:
        return [term for _, term in self.output]


class Result(NamedTuple, Generic[S]):
    columns: Mapping[str, Term]
    """By their names in lower case."""

    scope: S
    mixed_by: Sequence[str]


def findings(plan: Plan, contract: Contract[S], judge: Callable[[Result[S]], Iterator[Finding]]) -> Iterator[Finding]:
    """What stands in the way of a proof: a step of the plan, or what `judge` finds in its result."""
    try:
        result = prove(plan, contract)
    except Breach as breach:
        yield breach.finding
    else:
        yield from judge(result)


def undeclared(table: Operator) -> Finding:
    name = re.sub(r"\[.*\]|^\w*Relation\w*", "", table.text).split()[:1] or [table.name]
    why = "is not among its inputs, so its changes would not be followed"
    return Finding(name[0], why, "Declare it, as with lh.external, and give it in inputs= or lookups=.")


def prove(plan: Plan, contract: Contract[S]) -> Result[S]:
    proof = _Proof(plan, contract)
    rows = proof.rows(plan.root)
    if not plan.is_deterministic:
        raise Breach(*NOT_DETERMINISTIC)
    if rows.scope is None:
        raise Breach("its result", "reads no input, and would be written again by each batch", contract.advice)
    columns = dict(zip((name.lower() for name in plan.columns), rows.terms, strict=True))
    return Result(columns, rows.scope, proof.mixed_by)


@dataclass
class _Proof(Generic[S]):
    plan: Plan
    contract: Contract[S]
    terms: Terms = field(default_factory=Terms)
    mixed_by: list[str] = field(default_factory=list)
    outer: Rows[S] | None = None
    """Within a subquery, the rows outside it. Their scope grows by what the subquery reads for each."""

    def rows(self, top: Operator, holding: Sequence[Expression] = ()) -> Rows[S]:
        """`holding` are conditions that all the rows which matter will meet."""
        chain: list[Operator] = []  # A loop, since each withColumn makes the plan deeper.
        while len(top.children) == 1 and not top.is_given:
            holding = [*holding, *_conditions(top)] if top.name in _UNDER_CONDITIONS else ()
            chain.append(top)
            top = top.children[0]
        rows = self._bottom(top, holding)
        for operator in reversed(chain):
            rows = self._step(operator, rows)
        return rows

    def _bottom(self, operator: Operator, holding: Sequence[Expression]) -> Rows[S]:
        if operator.is_given:
            return self._given(operator)
        if operator.name in CONSTANT_ROWS:
            listed = operator.lists[0] if operator.lists else [Expression("#column")] * (operator.name == "Range")
            return Rows([(each.id, column(each.text)) for each in listed])
        if operator.name == "WithCTE":
            return self.rows(operator.children[-1])
        if operator.name == "CTERelationRef":
            return self._cte(operator)
        if operator.name == "Join":
            return self._join(operator, holding)
        if not operator.children:
            raise Breach(*undeclared(operator))
        parts = list(map(self.rows, operator.children))
        if operator.name == "Union":
            return self._union(parts)
        if operator.name in ("Except", "Intersect"):
            on = [Comparison("<=>", *pair) for pair in zip(parts[0].terms, parts[1].terms, strict=True)]
            rows = replace(parts[0], scope=self._joined(operator.name.upper(), parts[0], parts[1], on, LEFT))
            return self._grouped(operator.name.upper(), rows, rows.terms)
        return self._unknown(operator, parts)

    def _given(self, operator: Operator) -> Rows[S]:
        (listed,) = operator.children[0].lists
        if not operator.text.startswith(INPUT):
            return Rows([(each.id, column(each.text)) for each in listed])
        alias = operator.text.removeprefix(INPUT)
        columns = {name: column(name, type_, is_input=True) for name, type_ in self.plan.types[alias].items()}
        scope = self.contract.of_input(alias, {name.lower(): term for name, term in columns.items()})
        return Rows([(each.id, term) for each, term in zip(listed, columns.values(), strict=True)], scope)

    def _cte(self, reference: Operator) -> Rows[S]:
        """Each use is followed anew, since a join of two has different rows on its sides."""
        definitions = (each for each in self.plan.root.walk() if each.name == "CTERelationDef")
        rows = self.rows(next(each for each in definitions if each.text == reference.text))
        ids = [each.id for each in reference.lists[0]]
        return replace(rows, output=list(zip(ids, rows.terms, strict=True)))

    def _step(self, operator: Operator, rows: Rows[S]) -> Rows[S]:
        name, lists, columns = operator.name, operator.lists, self._columns(rows)
        if name in _PASSING:
            return rows
        if name == "LateralJoin":
            return self._lateral(operator, rows)
        rows = self._with_subqueries(operator, rows)
        if name == "Project":
            return replace(rows, output=self._listed(lists[0] if lists else (), columns))
        if name == "Filter":
            on = self._on(_conditions(operator), columns)
            rows = self._correlated(rows, on)
            return replace(rows, scope=rows.scope and rows.scope.meeting(on))
        if name == "Aggregate":
            keys = [self.terms.of(key, columns) for key in lists[0]] if len(lists) > 1 else []
            construct = f"GROUP BY {_shown(keys)}" if keys else "an aggregate of all rows"
            return self._grouped(construct, replace(rows, output=self._listed(lists[-1], columns)), keys)
        if name in ("Distinct", "Deduplicate"):
            keys = [self.terms.of(key, columns) for key in lists[0]] if lists else rows.terms
            return self._grouped(f"dropDuplicates or DISTINCT on {_shown(keys)}", rows, keys, drops_copies=True)
        if name == "Window":
            return self._window(rows, self._listed(lists[0], columns))
        if name == "Generate":
            made = [_steady(self.terms.of(operator.expressions[0], columns))]
            added = [(each.id, self.terms.fresh("#other", [*made, column(each.text)])) for each in lists[-1]]
            return replace(rows, output=[*rows.output, *added])
        if name == "Expand":
            choices = zip(*([self.terms.of(each, columns) for each in row.arguments] for row in lists[0]), strict=True)
            place = object()
            output = [(e.id, self.terms.either(choice, place)) for e, choice in zip(lists[1], choices, strict=True)]
            return replace(rows, output=output)
        if name in ("GlobalLimit", "Offset"):
            count = self.terms.of(operator.expressions[0], columns).constant
            if rows.scope and count != "0":
                why, advice = "would apply to each batch, and not to the table", "Use lh.query, with an ORDER BY."
                raise Breach(f"{name.removeprefix('Global').upper()} {count}", why, advice)
            return rows
        if name == "Sample":
            raise Breach("a sample", "picks other rows each time", "Filter on a hash of a column.")
        return self._unknown(operator, [rows])

    def _unknown(self, operator: Operator, parts: Sequence[Rows[S]]) -> Rows[S]:
        if any(part.scope for part in parts):
            why = "may mix or change rows in ways that the plan does not show"
            raise Breach(operator.name, why, "Use built-in functions, or a UDF of one row.")
        for part in parts:
            for term in part.terms:
                _steady(term)
        return Rows([])

    def _window(self, rows: Rows[S], added: Sequence[tuple[int | None, Term]]) -> Rows[S]:
        """The calls of one operator share their keys and their order."""
        calls = [call for _, term in added for call in _calls_in(term)]
        function, *definition, _ = calls[0].arguments
        keys = [part for part in definition if part.name not in ("#asc", "#desc")]
        construct = f"{function.shown(1)} OVER ({f'PARTITION BY {_shown(keys)} ' if keys else ''}...)"
        scope = rows.scope and self._allowed(construct, rows.scope.framed(_flat(keys), calls))
        return Rows([*rows.output, *added], scope)

    def _grouped(self, construct: str, rows: Rows[S], keys: Sequence[Term], *, drops_copies: bool = False) -> Rows[S]:
        scope = rows.scope and self._allowed(construct, rows.scope.grouped(_flat(keys)), drops_copies=drops_copies)
        return replace(rows, scope=scope)

    def _join(self, operator: Operator, holding: Sequence[Expression]) -> Rows[S]:
        how = INNER if operator.text in (INNER, "Cross") else operator.text
        holding = [*(holding if how == INNER else ()), *_conditions(operator)]
        left, right = (self.rows(child, holding if how == INNER else ()) for child in operator.children)
        both = Rows[S]([*left.output, *right.output])
        on = self._on(holding, self._columns(both))
        if how == "RightOuter":
            scope = self._joined("a join", right, left, on, LEFT)
        else:
            scope = self._joined("a join", left, right, on, how if how in (INNER, FULL) else LEFT)
        rows = self._correlated(self._with_subqueries(operator, replace(both, scope=scope)), on if how == INNER else ())
        return replace(rows, output=left.output) if how in _ONLY_LEFT else rows

    def _joined(self, construct: str, left: Rows[S], right: Rows[S], on: Sequence[Comparison], how: str) -> S | None:
        if left.scope and right.scope:
            return self._allowed(construct, left.scope.joined(right.scope, on, how))
        if (right.scope and how != INNER) or (left.scope and how == FULL):
            why = "keeps a lookup's rows by whether they have a match, and would see only the matches of one batch"
            raise Breach(construct, why, "Put the input on the left of an inner or left join, or use lh.query.")
        scope = left.scope or right.scope
        return scope.meeting(on) if scope and how == INNER else scope

    def _union(self, parts: Sequence[Rows[S]]) -> Rows[S]:
        columns = [self.terms.fresh("#either", values) for values in zip(*(part.terms for part in parts), strict=True)]
        # Its columns are new, so that nothing that is known of one part's is taken for theirs.
        columns = [replace(term, name="#other") for term in columns]
        output = [(id_, term) for (id_, _), term in zip(parts[0].output, columns, strict=True)]
        scoped = [(part.scope, part.terms) for part in parts if part.scope]
        if not scoped:
            return Rows(output)
        if len(scoped) < len(parts):
            raise Breach("a union with rows of no input", "would add those with each batch", self.contract.advice)
        return Rows(output, self._allowed("a union", type(scoped[0][0]).stacked(scoped, columns)))

    def _with_subqueries(self, operator: Operator, rows: Rows[S]) -> Rows[S]:
        calls = [part for each in operator.expressions for part in each.walk() if part.name == "#subquery"]
        tests = {part.arguments[-1]: part.arguments[0] for part in _conditions(operator) if part.name == "IN"}
        for index, plan in enumerate(operator.subqueries):
            inner, rows = self._subquery(plan, rows)
            for term in inner.terms:
                _steady(term)
            if inner.scope:
                tested = tests.get(calls[index]) if len(calls) == len(operator.subqueries) else None
                on = [Comparison("=", self.terms.of(tested, self._columns(rows)), inner.terms[0])] if tested else []
                rows = replace(rows, scope=self._joined("a subquery", rows, inner, on, LEFT))
        return rows

    def _lateral(self, operator: Operator, rows: Rows[S]) -> Rows[S]:
        inner, rows = self._subquery(operator.subqueries[0], rows)
        both = Rows[S]([*rows.output, *inner.output])
        on = self._on(operator.expressions[1:], self._columns(both))
        scope = self._joined("a lateral join", rows, inner, on, LEFT if operator.text == LEFT else INNER)
        return self._with_subqueries(replace(operator, subqueries=operator.subqueries[1:]), replace(both, scope=scope))

    def _subquery(self, plan: Operator, rows: Rows[S]) -> tuple[Rows[S], Rows[S]]:
        """Its rows, and those outside it once they have seen them."""
        within = replace(self, outer=rows)
        inner = within.rows(plan)
        return inner, within.outer or rows

    def _correlated(self, rows: Rows[S], on: Sequence[Comparison]) -> Rows[S]:
        """Within a subquery, a condition may pick out just the rows that the row outside may depend on."""
        if self.outer and self.outer.scope and rows.scope and (scope := self.outer.scope.joined(rows.scope, on, LEFT)):
            self.outer = replace(self.outer, scope=scope)
            self.mixed_by.append("a subquery")
            return replace(rows, scope=None)
        return rows

    def _on(self, conditions: Sequence[Expression], columns: Columns) -> list[Comparison]:
        parts = (_steady(self.terms.of(part, columns)) for each in conditions for part in conjuncts(each))
        return [comparison for part in parts for comparison in comparisons(part)]

    def _listed(self, expressions: Sequence[Expression], columns: Columns) -> list[tuple[int | None, Term]]:
        place = object()
        return [(each.id, self.terms.of(each, columns, place)) for each in expressions]

    def _columns(self, rows: Rows[S]) -> Columns:
        return dict([*(self.outer.output if self.outer else ()), *rows.output])

    def _allowed(self, construct: str, scope: S | None, *, drops_copies: bool = False) -> S:
        if scope is None:
            contract = self.contract
            raise Breach(construct, contract.why, contract.advice_on_copies if drops_copies else contract.advice)
        self.mixed_by.append(construct)
        return scope


def _conditions(operator: Operator) -> list[Expression]:
    conditions = operator.expressions if operator.name in ("Filter", "Join") else ()
    return [part for each in conditions for part in conjuncts(each)]


def _steady(term: Term) -> Term:
    """A value that decides which rows there are must not read the clock."""
    if term.clock:
        raise clock_breach(term.clock)
    return term


def _calls_in(term: Term) -> list[Term]:
    return [term] if term.name == "#over" else [call for part in term.arguments for call in _calls_in(part)]


def _flat(keys: Sequence[Term]) -> list[Term]:
    """Rows that are equal in a struct are equal in its fields."""
    return [each for key in keys for each in (_flat(list(fields_of(key).values())) or [key])]


def _shown(keys: Sequence[Term]) -> str:
    named = ("window" if "start" in fields_of(key) else key.shown() for key in keys if key.has_column)
    return ", ".join(named)[:80]
