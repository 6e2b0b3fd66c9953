"""Aggregates that can be kept by adding what came and subtracting what went."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from sqlglot import exp

from lakehouse.column_names import quote
from lakehouse.plans.binding.grouping import window_terms
from lakehouse.plans.binding.scope import Term
from lakehouse.plans.select import Select
from lakehouse.sql import functions
from lakehouse.sql.expressions import bare, call_in, called, depends_on_order, is_aggregate, parts_of
from lakehouse.sql.parsing import Edit, Unproven, is_placed, span_of
from lakehouse.sql.ties.rows import group_nodes
from lakehouse.sql.ties.windows import tied_windows

GROUPS, ROWS = "_groups", "_rows"

Function = Literal["count", "sum", "avg", "min", "max", "moments"]
_FUNCTIONS: dict[str, Function] = {
    "count": "count",
    "count_if": "count",
    "sum": "sum",
    "avg": "avg",
    "mean": "avg",
    "min": "min",
    "every": "min",
    "bool_and": "min",
    "max": "max",
    "any": "max",
    "some": "max",
    "bool_or": "max",
}
_SAMPLE = "nullif({0}.n - 1, 0)"
# What each of these aggregates is, given the moments of its values `x`, or of its pairs `x` and `y`.
_OF_MOMENTS = {
    **dict.fromkeys(("std", "stddev", "stddev_samp"), f"sqrt({{0}}.xx / {_SAMPLE})"),
    **dict.fromkeys(("var_samp", "variance"), f"({{0}}.xx / {_SAMPLE})"),
    "stddev_pop": "sqrt({0}.xx / {0}.n)",
    "var_pop": "({0}.xx / {0}.n)",
    "covar_samp": f"({{0}}.xy / {_SAMPLE})",
    "covar_pop": "({0}.xy / {0}.n)",
    "corr": "if({0}.n > 1, {0}.xy / sqrt({0}.xx * {0}.yy), NULL)",
}
# No SQL text has this character, so it can mark where a measure goes.
_MARK = "\0"


class Measure(NamedTuple):
    function: Function
    argument: str
    """Its value for a row of the core."""

    column: int | None
    """The column of the SELECT that is exactly this aggregate, if one is."""


@dataclass(frozen=True)
class Sums:
    """A SELECT in two halves: totals for each group of the core, and its own text over those totals."""

    select: Select
    keys: Sequence[Term]
    measures: Sequence[Measure]
    template: str
    ending: str
    """Its ORDER BY and LIMIT."""

    has_distinct: bool
    """Whether some keys are there only for a DISTINCT aggregate or a percentile."""

    @property
    def identity(self) -> int:
        """The id of its syntax, which all uses of a CTE share."""
        return id(self.select.tree)

    def finish(self, totals: Sequence[str], *, is_limited: bool) -> str:
        """Its text over `GROUPS`, which has the keys as `_k<index>`. `totals` gives the SQL of each measure."""
        text = f"{self.template}\n{self.ending}" if is_limited else self.template
        return "".join(totals[int(piece)] if i % 2 else piece for i, piece in enumerate(text.split(_MARK)))

    @property
    def is_by_group(self) -> bool:
        """Whether, before any LIMIT, each row of totals gives its rows by itself."""
        select = self.select
        has_sets = select.grouping is not None and select.grouping.has_sets
        return not (select.windows or select.is_distinct or has_sets or self.has_distinct)

    @property
    def is_in_result(self) -> bool:
        """Whether the SELECT's own rows show every group with all its totals."""
        select = self.select
        return (
            self.is_by_group
            and not (select.limit or select.tree.args.get("having") or select.columns.is_open)
            and not (select.late or select.reads_clock_late)
            and not any(
                called(part) in functions.GENERATORS for item in select.tree.expressions for part in parts_of(item)
            )
            and all(key.identity in select.outputs for key in self.keys)
            and all(
                measure.column is not None and measure.function not in ("avg", "moments") for measure in self.measures
            )
        )


def sums_of(select: Select) -> Sums | None:
    """Splits a SELECT, if all its aggregates can be merged and its core always gives the same rows."""
    if (
        not select.grouping
        or _MARK in select.joins.draft.parsed.text
        or not all(c.is_repeatable for c in select.children)
    ):
        return None
    try:
        return _Splitter(select).sums()
    except Unproven:
        return None


class _Splitter:
    def __init__(self, select: Select) -> None:
        assert select.grouping is not None
        self._select, self._grouping, self._joins = select, select.grouping, select.joins
        self._keys = [key for key in select.grouping.keys if key.slots]
        if not (self._keys or select.grouping.window):  # A constant is a key too: without rows it gives no group.
            self._keys = list(select.grouping.keys[:1])
        self._measures: dict[str, Measure] = {}
        self._has_distinct = False
        self._key_edits: list[Edit] = []

    def sums(self) -> Sums:
        select, grouping, clauses = self._select, self._grouping, self._select.tree.args
        if len(self._keys) < len(grouping.keys) and (grouping.has_sets or not self._keys):
            raise Unproven
        if any(isinstance(part, exp.Limit) and part.parent is not select.tree for part in select.own_parts()):
            raise Unproven
        if (where := clauses.get("where")) and any(map(depends_on_order, where.walk())):
            raise Unproven
        self._keys += self._window_keys()
        for key in self._keys:
            _require_plain(key)
        listed = ", ".join(f"_k{index}" for index in range(len(self._keys)))
        if tied_windows(self._joins.draft.parsed, select.tree):  # Their ties are broken by the keys of the groups.
            self._key_edits = [edit for node in group_nodes(select.tree) for edit in self._edits(node)]
        named = ", ".join(map(self._rewritten, clauses.get("windows") or ()))
        pieces = [
            "SELECT DISTINCT" if select.is_distinct else "SELECT",
            ", ".join(map(self._item, select.tree.expressions)),
            f"FROM {GROUPS}",
            self._rewritten(clauses["group"]) if grouping.has_sets else listed and f"GROUP BY {listed}",
            self._rewritten(clauses["having"]) if clauses.get("having") else "",
            named and f"WINDOW {named}",
        ]
        ending = "\n".join(map(self._rewritten, select.ending))
        if not (self._measures or self._has_distinct):
            raise Unproven
        return Sums(select, self._keys, [*self._measures.values()], "\n".join(pieces), ending, self._has_distinct)

    def _window_keys(self) -> list[Term]:
        if (window := self._grouping.window) is None:
            return []
        if not (terms := window_terms(self._grouping, self._joins.term(window))):
            raise Unproven
        named = {self._joins.scope.resolve(name).identity for name in self._names()}
        return [term for term in terms if term.identity in named] or terms[1:2]

    def _names(self) -> Iterator[exp.Column]:
        clauses = self._select.tree.args
        for part in filter(None, [*clauses["expressions"], clauses.get("having"), self._select.order]):
            yield from (name for name in parts_of(part) if isinstance(name, exp.Column) and not name.is_star)

    def _item(self, item: exp.Expr) -> str:
        if item.is_star:
            raise Unproven
        name = bare(item).name if isinstance(bare(item), exp.Column) and not item.alias else None
        return f"{self._rewritten(item)} AS {quote(name)}" if name else self._rewritten(item)

    def _rewritten(self, expression: exp.Expr) -> str:
        return self._joins.draft.parsed.of(
            expression, [*self._edits(expression), *self._key_edits, *self._joins.draft.edits]
        )

    def _edits(self, expression: exp.Expr) -> list[Edit]:
        edits: list[Edit] = []

        def replaces(part: exp.Expr) -> bool:
            if new := self._replacement(part):
                edits.append((span_of(part), new))
            return bool(new) or isinstance(part, exp.Column)

        # Walking is what collects the edits. It stops at each part that is replaced.
        subqueries = [part for part in parts_of(expression, until=replaces) if isinstance(part, exp.Query)]
        late = [self._select.core.slots[index].subquery for index in self._select.late]
        if not all(any(part is each for each in late) for part in subqueries):
            raise Unproven
        return edits

    def _replacement(self, part: exp.Expr) -> str | None:
        if is_aggregate(part) and not called(part).startswith("grouping"):
            return self._total(part)
        if isinstance(part, exp.Column) and self._means_an_alias(part):
            return None
        identity = self._joins.scope.identity(part) if is_placed(part) and part.find(exp.Column) is not None else None
        for index, key in enumerate(self._keys):
            if key.identity == identity and not self._has_clashing_name(part):
                return self._result_name(part, key) or f"_k{index}"
        if isinstance(part, exp.Column) or called(part) == "window_time":
            raise Unproven
        return None

    def _result_name(self, part: exp.Expr, key: Term) -> str | None:
        """Above a window function or a ROLLUP, Spark lets an ORDER BY name only the result's columns."""
        select, index = self._select, self._select.outputs.get(key.identity)
        if index is None or not _is_in_order_by(part) or part.find_ancestor(exp.Window, exp.Select) is not select.tree:
            return None
        if called(part.parent or part).startswith("grouping"):
            return None
        name = select.columns.known[index].name
        return quote(name) if name and select.columns.index(name) == index else None

    def _means_an_alias(self, name: exp.Column) -> bool:
        scope = self._joins.scope
        if name.table or name.name.lower() not in scope.aliases:
            return False
        return not scope.find(name) or _is_in_order_by(name)

    def _has_clashing_name(self, part: exp.Expr) -> bool:
        """Whether a name in HAVING or ORDER BY is both a column and the alias of something else."""
        if not isinstance(part.find_ancestor(exp.Having, exp.Order, exp.Select), exp.Having | exp.Order):
            return False
        scope, items = self._joins.scope, self._select.items
        return any(
            (item.value.name or "").lower() == name.name.lower() and item.identity != scope.resolve(name).identity
            for name in part.find_all(exp.Column)
            if not name.table and scope.find(name)
            for item in items
        )

    def _total(self, aggregate: exp.Expr) -> str:
        call = call_in(aggregate)
        name, arguments, test = called(call), call.expressions, aggregate.args.get("expression")
        is_filtered = isinstance(aggregate, exp.Filter) and aggregate.this is call
        if _is_in_order_by(aggregate) and self._has_clashing_name(aggregate):
            raise Unproven
        if aggregate is call and (name, len(arguments)) in (("median", 1), ("percentile", 2)):
            return self._percentile(*arguments)
        if name in _OF_MOMENTS and (is_filtered or aggregate is call):
            return _OF_MOMENTS[name].format(self._moments(arguments, test))
        if name not in _FUNCTIONS or len(arguments) != 1 or not (is_filtered or aggregate is call):
            raise Unproven
        if isinstance(arguments[0], exp.Distinct):
            return self._distinct(name, arguments[0], is_filtered)
        value = "1" if isinstance(arguments[0], exp.Star) else _require_plain(self._joins.term(arguments[0])).sql
        tests = [value] * (name == "count_if") + ([_require_plain(self._joins.term(test.this)).sql] if test else [])
        if tests:
            value = f"CASE WHEN ({') AND ('.join(tests)}) THEN {'1' if name == 'count_if' else value} END"
        identity = self._joins.scope.identity(aggregate)
        return self._marked(identity, Measure(_FUNCTIONS[name], value, self._select.outputs.get(identity)))

    def _marked(self, identity: str, measure: Measure) -> str:
        self._measures.setdefault(identity, measure)
        return f"{_MARK}{list(self._measures).index(identity)}{_MARK}"

    def _moments(self, arguments: Sequence[exp.Expr], test: exp.Expr | None) -> str:
        if len(arguments) not in (1, 2) or isinstance(arguments[0], exp.Distinct):
            raise Unproven
        x, y = (f"double({_require_plain(self._joins.term(arguments[index])).sql})" for index in (0, -1))
        tests = [_require_plain(self._joins.term(test.this)).sql] if test else []
        tests += [f"{value} IS NOT NULL" for value in dict.fromkeys([x, y])]
        pair = f"CASE WHEN ({') AND ('.join(tests)}) THEN named_struct('x', {x}, 'y', {y}) END"
        return self._marked(pair, Measure("moments", pair, None))

    def _distinct(self, name: str, argument: exp.Distinct, is_filtered: bool) -> str:
        if is_filtered or len(argument.expressions) > 1:
            raise Unproven
        return f"{name}(DISTINCT {self._value_key(argument.expressions[0])})"

    def _percentile(self, value: exp.Expr, fraction: exp.Expr | None = None) -> str:
        if isinstance(value, exp.Distinct) or (fraction and fraction.find(exp.Column, exp.Query)):
            raise Unproven
        asked = self._joins.draft.parsed.of(fraction) if fraction else "0.5"
        return f"percentile({self._value_key(value)}, {asked}, {ROWS})"

    def _value_key(self, argument: exp.Expr) -> str:
        """Makes the argument one more key, so that the totals say which values there are, and how often."""
        self._has_distinct, term = True, _require_plain(self._joins.term(argument))
        if (key := replace(term, identity=f"distinct {term.identity}")) not in self._keys:
            self._keys.append(key)
        return f"_k{self._keys.index(key)}"


def _is_in_order_by(node: exp.Expr) -> bool:
    """In the ORDER BY of a SELECT, unlike that of a window, a name means an alias before it means a column."""
    return (
        isinstance(order := node.find_ancestor(exp.Order, exp.Select), exp.Order)
        and order.parent is order.parent_select
    )


def _require_plain(term: Term) -> Term:
    if not (term.is_bound and term.sql and term.value.is_exact):
        raise Unproven
    return term
