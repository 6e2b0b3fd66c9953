"""Subqueries in expressions. One that stands alone is a slot. Of a correlated one, each table is."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from lakehouse.plans.binding.filters import lift
from lakehouse.plans.binding.joins import Joins
from lakehouse.plans.binding.scope import Correlated, Scope, Slot, Term, columns_of
from lakehouse.plans.core import Link
from lakehouse.sql.expressions import conjuncts, has_aggregate, parts_of, require_only, require_understood
from lakehouse.sql.parsing import Unproven, span_of

CLAUSES = (
    "expressions",
    "distinct",
    "from_",
    "joins",
    "laterals",
    "where",
    "group",
    "having",
    "windows",
    "order",
    "limit",
    "offset",
)


def read_select(joins: Joins, select: exp.Select) -> None:
    """Reads a SELECT's FROM, WHERE and subqueries into the draft, and binds every name in it."""
    aliases = [item.alias.lower() for item in select.expressions if item.alias]
    aliases += [
        name.name.lower() for item in select.expressions if isinstance(item, exp.Aliases) for name in item.expressions
    ]
    joins.read(select)
    where = select.args["where"].this if select.args.get("where") else None
    has_using = any(
        join.method or join.args.get("using") for join in select.find_all(exp.Join) if join.parent_select is select
    )
    for condition in joins.conditions:
        # Its names are bound as at the end of the FROM, by when USING may have given one another meaning.
        if condition.find(exp.Query) and has_using:
            raise Unproven(f"the subquery in ON {joins.draft.parsed.shown(condition)}")
        require_understood(joins.draft.parsed, condition)
        for subquery in (part for part in parts_of(condition) if isinstance(part, exp.Query)):
            _read_subquery(joins, subquery, is_by_row=True)
    conditions = [part for part in conjuncts(where) if not lift(joins, part, joins.linear)]
    for condition in conditions:
        _read_expression(joins, condition, is_by_row=True)
    joins.constrain(conditions, joins.linear)
    joins.scope.aliases = aliases
    later = list(after_where(select))
    is_grouped = bool(select.args.get("group") or select.args.get("having")) or any(map(has_aggregate, later))
    for expression in later:
        _read_expression(joins, expression, is_by_row=not is_grouped)


def read_lateral(joins: Joins, subquery: exp.Expr) -> Sequence[str]:
    """Reads a LATERAL subquery, and returns the names of its columns."""
    if not (isinstance(subquery, exp.Subquery) and isinstance(select := subquery.this, exp.Select)):
        raise Unproven(f"LATERAL {joins.draft.parsed.shown(subquery)}")
    if not all(item.output_name and not item.is_star for item in select.expressions):
        raise Unproven(f"LATERAL {joins.draft.parsed.shown(subquery)}, which does not name its columns")
    first = len(joins.draft.core.slots)
    _read_correlated(joins, select, is_by_row=True)
    _name_construct(joins, first, f"LATERAL {joins.draft.parsed.shown(subquery)}")
    return [item.output_name for item in select.expressions]


def after_where(select: exp.Select) -> Iterator[exp.Expr]:
    yield from select.expressions
    yield from select.args.get("windows") or ()
    yield from filter(None, map(select.args.get, ("group", "having", "order")))


def _read_expression(joins: Joins, expression: exp.Expr, *, is_by_row: bool) -> None:
    """`is_by_row` says whether the expression is computed for single rows, and not for groups."""
    require_understood(joins.draft.parsed, expression)
    for part in parts_of(expression):
        if isinstance(part, exp.Column) and not part.is_star:
            if not (isinstance(expression, exp.Order) and part.name.lower() == "all"):
                joins.scope.resolve(part)
        elif isinstance(part, exp.Query):
            _read_subquery(joins, part, is_by_row=is_by_row)


def _read_subquery(joins: Joins, outermost: exp.Expr, *, is_by_row: bool) -> None:
    draft, query = joins.draft, outermost
    while isinstance(query, exp.Subquery):
        require_only(draft.parsed, query, "this")
        query = query.this
    first = len(draft.core.slots)
    try:
        slot = Slot(draft.build(query, joins.scope), f"_t{first}", subquery=outermost)
    except Correlated:
        _read_correlated(joins, query, is_by_row=is_by_row)
    else:
        draft.add(slot, span_of(query), "SELECT * FROM _s")
        if slot.node.is_exact:
            joins.scope.exact_subqueries.add(id(outermost))
        if is_by_row and not slot.node.columns.is_open:
            _link_membership(joins, outermost, columns_of(slot, first))
    _name_construct(joins, first, f"the subquery ({draft.parsed.shown(query)})")


def _name_construct(joins: Joins, first_slot: int, construct: str) -> None:
    core = joins.draft.core
    for index in range(first_slot, len(core.slots)):
        core.constructs.setdefault(index, construct)


def _read_correlated(outer: Joins, select: exp.Expr, *, is_by_row: bool) -> None:
    draft = outer.draft
    if not isinstance(select, exp.Select):
        raise Unproven(f"the correlated subquery ({draft.parsed.shown(select)})")
    require_only(draft.parsed, select, *CLAUSES)
    first, core = len(draft.core.slots), draft.core
    try:
        read_select(Joins(draft, Scope(outer.scope, stands_alone=False)), select)
    except Correlated:
        if outer.scope.outer and outer.scope.stands_alone:
            raise
        raise Unproven(f"the correlated subquery ({draft.parsed.shown(select)})") from None
    if not is_by_row:  # It may see values that no row has, such as the nulls of a ROLLUP.
        core.links[:] = [link for link in core.links if not link.source < first <= link.to]
        core.guards[:] = [guard for guard in core.guards if not guard.source < first <= guard.to]


def _link_membership(joins: Joins, subquery: exp.Expr, columns: Sequence[Term]) -> None:
    """Links the two sides of `x IN (subquery)`."""
    if not isinstance(test := subquery.parent, exp.In) or subquery.arg_key != "query":
        return
    listed = test.this.expressions if isinstance(test.this, exp.Tuple) else [test.this]
    where = test.find_ancestor(exp.Where, exp.Select)
    is_in_where = isinstance(where, exp.Where) and isinstance(where.parent, exp.Select)
    is_required = is_in_where and where and any(part is test for part in conjuncts(where.this))
    for here, there in zip(map(joins.term, listed), columns if len(listed) == len(columns) else (), strict=False):
        if here.slot is None or there.slot is None:
            continue
        if is_required:
            joins.link(here, there, {there.slot})
        elif len(listed) == 1 and here.slot not in joins.draft.nullable and here.sql:
            link = Link(here.slot, there.slot, here, there, "unknown")
            joins.draft.core.links += [link] * (here.value.is_exact and there.value.is_exact)
