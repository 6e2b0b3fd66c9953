"""One SELECT: a core, whose rows may then be grouped, windowed, made distinct and limited."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from lakehouse.caching import cached_property
from lakehouse.plans.binding.grouping import Grouping, read_grouping, window_terms
from lakehouse.plans.binding.joins import Draft, Joins
from lakehouse.plans.binding.scope import ELSEWHERE, Scope, Term
from lakehouse.plans.binding.subqueries import CLAUSES, after_where, read_select
from lakehouse.plans.binding.windows import Window, read_windows
from lakehouse.plans.core import Core
from lakehouse.plans.nodes import Node
from lakehouse.plans.running import Running
from lakehouse.sql import functions
from lakehouse.sql.columns import Column, Columns
from lakehouse.sql.expressions import bare, called, depends_on_order, is_aggregate, is_scalar, parts_of, require_only
from lakehouse.sql.parsing import Edit, Span, Unproven, is_placed, span_of
from lakehouse.sql.ties.rows import sorted_source


@dataclass(frozen=True, eq=False, kw_only=True)
class Select(Node):
    tree: exp.Select
    joins: Joins
    items: Sequence[Term]
    """The term of each known column."""

    grouping: Grouping | None
    windows: Sequence[Window]
    order: exp.Order | None
    limit: exp.Expr | None
    """Its LIMIT, or else its OFFSET."""

    running: Running | None = None
    hidden: Sequence[str] = ()
    """More entries at the end of its select list."""

    @property
    def core(self) -> Core:
        return self.joins.draft.core

    @property
    def children(self) -> Sequence[Node]:
        return [slot.node for slot in self.core.slots]

    @property
    def is_distinct(self) -> bool:
        return bool(self.tree.args.get("distinct"))

    @property
    def is_by_row(self) -> bool:
        """Whether each row of the core gives its rows by itself."""
        return not (self.grouping or self.windows or self.is_distinct or self.limit)

    @cached_property
    def is_repeatable(self) -> bool:
        if any(
            depends_on_order(part) or (isinstance(part, exp.Limit | exp.Offset) and part.parent is not self.tree)
            for part in self.own_parts()
        ):
            return False
        return super().is_repeatable and (not self.limit or self._has_exact_order)

    def own_parts(self) -> Iterator[exp.Expr]:
        """Its syntax, without its CTEs and what its slots stand for."""
        replaced = [span for span, _ in self.joins.draft.edits]

        def is_other(part: exp.Expr) -> bool:
            if not (isinstance(part, exp.Query) and is_placed(part)):
                return part.arg_key == "with_"
            return any(start <= span_of(part)[0] and span_of(part)[1] <= end for start, end in replaced)

        return self.tree.walk(prune=is_other)

    @property
    def _has_exact_order(self) -> bool:
        """Whether its LIMIT always keeps the same rows. Ties are broken by its columns."""
        if not self.order and sorted_source(self.tree):
            return False
        entries = (
            [entry.this for entry in self.order.expressions if not isinstance(entry.this, exp.Var)]
            if self.order
            else []
        )
        return all(term.value.is_exact for term in (*self.items, *map(self.joins.term, entries)))

    @cached_property
    def is_linear(self) -> bool:
        return self.is_by_row and self.has_linear_core

    @property
    def has_linear_core(self) -> bool:
        slots = enumerate(self.children)
        own = ((index, node) for index, node in slots if node.inputs and index not in self.late)
        return all(index in self.core.linear and node.is_linear for index, node in own)

    @property
    def has_one_row(self) -> bool:
        if self.grouping:
            return not (self.grouping.keys or self.grouping.window or self.grouping.has_sets)
        return all(child.has_one_row for child in self.children)

    @property
    def ending(self) -> list[exp.Expr]:
        """Its ORDER BY, LIMIT and OFFSET."""
        limits = map(self.tree.args.get, ("limit", "offset")) if self.limit else ()
        return [clause for clause in (self.order, *limits) if clause]

    @cached_property
    def late(self) -> frozenset[int]:
        """The subqueries that it uses only after grouping, and which are thus no part of its core."""
        slots = enumerate(self.core.slots)
        return frozenset(index for index, slot in slots if slot.subquery and self._is_late(span_of(slot.subquery)))

    @property
    def in_core(self) -> list[Node]:
        return [child for index, child in enumerate(self.children) if index not in self.late]

    def is_one_value(self, index: int) -> bool:
        """Whether a slot bears on all rows alike, and often stays the same although its inputs change."""
        slot, core = self.core.slots[index], self.core
        if slot.subquery and (is_scalar(slot.subquery) or isinstance(slot.subquery.parent, exp.Exists)):
            return True
        is_unlinked = not core.after(index) if index in core.linear else core.route(index) is None
        return slot.node.has_one_row and is_unlinked and len(core.slots) > 1

    @property
    def reads_fixed_time(self) -> bool:
        return bool(self._times)

    @property
    def reads_clock_late(self) -> bool:
        return any(map(self._is_late, self._times))

    @property
    def core_reads_fixed_time(self) -> bool:
        below = (node for child in self.in_core for node in child.walk())
        return not all(map(self._is_late, self._times)) or any(node.reads_fixed_time for node in below)

    @cached_property
    def _times(self) -> list[Span]:
        clauses = (part for part in self.tree.iter_expressions() if part.arg_key != "with_" and is_placed(part))
        return [span for clause in clauses for span in self.joins.draft.times_in(clause)]

    def _is_late(self, span: Span) -> bool:
        """Whether a part of its text is computed for each group, and not for each row."""
        if not self.grouping:
            return False
        clauses = [clause for clause in after_where(self.tree) if clause.arg_key != "group"]
        keys = [key.node for key in self.grouping.keys if key.node and key.slots]
        by_row = [*keys, *(part for clause in clauses for part in parts_of(clause) if is_aggregate(part))]
        return any(_is_inside(span, clause) for clause in clauses) and not any(_is_inside(span, n) for n in by_row)

    def sql(self, added: str = "", test: str = "", edits: Sequence[Edit] = ()) -> str:
        """Its text over the slots' frames, with `added` at the end of the select list and `test` in its WHERE."""
        text, clauses = self.joins.draft.text, self.tree.args
        items = (self.joins.draft.text(item, edits) for item in self.tree.expressions)
        named = ", ".join(map(text, clauses.get("windows") or ()))
        pieces = [
            "SELECT DISTINCT" if self.is_distinct else "SELECT",
            ", ".join(filter(None, [*items, *self.hidden, added])),
            self.core.sql(test),
            *(text(clauses[name]) for name in ("group", "having") if clauses.get(name)),
            named and f"WINDOW {named}",
            *map(text, self.ending),
        ]
        return "\n".join(filter(None, pieces))

    @cached_property
    def partition(self) -> Sequence[Term]:
        """Terms of the core such that its rows with other values have no bearing on the rows for one value."""
        if self.limit or self.is_by_row:
            return []
        if self.grouping:
            window = self.grouping.window
            terms = [*self.grouping.always, *(window_terms(self.grouping, self.joins.term(window)) if window else ())]
        else:
            terms = list(self.windows[0].partition if self.windows else self.items)
        for needed in (*(window.partition for window in self.windows), *[self.items] * self.is_distinct):
            terms = [term for term in terms if any(term.identity == other.identity for other in needed)]
        return [term for term in terms if _is_key(term)]

    @cached_property
    def outputs(self) -> Mapping[str, int]:
        """The index of the first column that has each term, by the term's identity."""
        usable = [(i, item) for i, item in enumerate(self.items) if self.columns.can_name(i)]
        return {item.identity: index for index, item in reversed(usable)}

    @cached_property
    def key(self) -> Sequence[int]:
        if not self.is_by_row:
            return [self.outputs[term.identity] for term in self.partition if term.identity in self.outputs]
        # Of a join, the columns that are equal to the key of a slot that has one.
        found = []
        for index in self.outputs.values():
            equal = self.core.equal_to(self.items[index]).items()
            found += [index] * any(term.column in self.children[slot].key for slot, term in equal)
        return sorted(found)

    @cached_property
    def narrowing(self) -> Sequence[Term]:
        """The terms of `partition` by which it can be computed for some values alone."""
        return [term for term in self.partition if self.core.narrowed_by(term) or term.identity in self.outputs]

    def term_below(self, index: int) -> Term | None:
        """The term of the core that gives a column, if filtering on that gives exactly the rows with those values."""
        item = self.items[index]
        if self.is_by_row:
            return item if _is_key(item) and not _has_generator(item, windows=True) else None
        return next((term for term in self.partition if term.identity == item.identity), None)

    def is_narrowed_exactly(self, index: int) -> bool:
        """Whether a filter on one slot leaves only the rows that have the same values in this column."""
        term = self.term_below(index)
        return term is not None and term.slot in self.core.linear

    @cached_property
    def obstacles(self) -> Mapping[str, str]:
        found = {} if self.is_by_row or self.narrowing else dict.fromkeys(self.inputs, self._lack_of_key)
        return found | self._untied(self.late) | self.core_obstacles

    @cached_property
    def core_obstacles(self) -> dict[str, str]:
        return self._untied(index for index in range(len(self.children)) if index not in self.late)

    def _untied(self, slots: Iterable[int]) -> dict[str, str]:
        core, found = self.core, dict[str, str]()
        for index in slots:
            if not (core.is_tied(index) or self.is_one_value(index)):
                cause = f"{core.constructs[index]}, which no condition ties to the rows that it affects"
                found = dict.fromkeys(self.children[index].inputs, cause) | found
        return found

    @property
    def _lack_of_key(self) -> str:
        shown = self.joins.draft.parsed.shown
        if self.limit:
            return shown(self.limit)
        if self.grouping and not self.grouping.always:
            group = self.tree.args.get("group")
            return (
                f"{shown(group)}, which has no key that all its rows share"
                if group
                else "an aggregate without GROUP BY"
            )
        if self.windows:
            widest = min(self.windows, key=lambda window: len(window.partition))
            lack = (
                "whose PARTITION BY gives no key that all of the SELECT shares"
                if widest.partition
                else "which has no PARTITION BY"
            )
            return f"{widest.shown}, {lack}"
        return (
            f"{shown(self.tree.args['group']) if self.grouping else 'DISTINCT'}, whose keys cannot be traced to a table"
        )


def build_select(draft: Draft, tree: exp.Select, outer: Scope | None) -> Select:
    layout = (
        () if tree.parent or tree.args.get("limit") or tree.args.get("offset") else ("cluster", "distribute", "sort")
    )  # These change no row.
    require_only(draft.parsed, tree, "with_", *CLAUSES, *layout)
    if distinct := tree.args.get("distinct"):
        require_only(draft.parsed, distinct)
    read_select(joins := Joins(draft, Scope(outer)), tree)
    core = draft.core
    core.linear, core.shared = joins.linear, joins.shared
    clauses = [tree.args.get("from_"), *tree.args.get("joins", ()), *(tree.args.get("laterals") or ())]
    if spans := [span_of(clause) for clause in clauses if clause]:
        core.tables = draft.parsed.between((min(spans)[0], max(spans)[1]), draft.edits)
    if where := tree.args.get("where"):
        core.where = draft.parsed.of(where.this, draft.edits)
    for part in (*after_where(tree), *filter(None, map(tree.args.get, ("limit", "offset")))):
        span_of(part)  # raises if its text could not be cut out
    listed = [item for expression in tree.expressions for item in _items(joins, expression)]
    items = [item for item in listed if item]
    return Select(
        columns=Columns([item.value for item in items], is_open=len(items) < len(listed)),
        tree=tree,
        joins=joins,
        items=items,
        grouping=read_grouping(joins, tree, items),
        windows=read_windows(joins, tree),
        order=tree.args.get("order"),
        limit=tree.args.get("limit") or tree.args.get("offset"),
    )


def _items(joins: Joins, expression: exp.Expr) -> Iterator[Term | None]:
    """The columns that one entry of the select list gives. None stands for any number of unknown ones."""
    if expression.is_star and not isinstance(expression, exp.Query):
        yield from _starred(joins, expression)
    elif isinstance(expression, exp.Aliases):
        is_exact = joins.term(expression.this).value.is_exact
        for name in expression.expressions:
            yield Term("", f"@{id(name)}", frozenset([ELSEWHERE]), Column(name.name, None, is_exact), is_bound=False)
    elif _has_generator(term := joins.term(expression)) and not expression.alias:
        yield None
    else:
        name = expression.alias or (bare(expression).name if isinstance(bare(expression), exp.Column) else None)
        yield replace(term, value=replace(term.value, name=name))


def _starred(joins: Joins, expression: exp.Expr) -> Iterator[Term | None]:
    scope, star, alias = joins.scope, expression.find(exp.Star), expression.text("table").lower()
    assert star is not None
    require_only(joins.draft.parsed, star, "except_")
    left_out = star.args.get("except_") or ()
    is_of_tables = star is expression or (alias in scope.by_alias and not expression.text("db"))
    if not is_of_tables:  # It stands for the fields of a struct.
        yield None
        return
    if not all(isinstance(name, exp.Column) and len(name.parts) == 1 for name in left_out):
        raise Unproven(joins.draft.parsed.shown(expression))
    for term in scope.by_alias[alias] if alias else scope.visible:
        if (term.value.name or "").lower() not in {name.name.lower() for name in left_out}:
            yield term if term.value.name else replace(term, is_bound=False)
    if alias in scope.open if alias else scope.open:
        yield None


def _is_inside(span: Span, node: exp.Expr) -> bool:
    start, end = span_of(node)
    return start <= span[0] and span[1] <= end


def _has_generator(term: Term, *, windows: bool = False) -> bool:
    names = functions.GENERATORS | ({"window", "session_window"} if windows else set())
    return term.node is not None and any(called(part) in names for part in parts_of(term.node))


def _is_key(term: Term) -> bool:
    is_usable = term.is_bound and term.sql and term.slots and not _has_generator(term)
    return bool(is_usable) and term.value.can_be_key
