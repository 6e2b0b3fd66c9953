"""Builds the tree of nodes for a parsed query."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count

from sqlglot import exp

from lakehouse.column_names import quote
from lakehouse.plans.binding.joins import Draft, alias_of, names_given
from lakehouse.plans.binding.limits import store_ranks, with_stored_limit
from lakehouse.plans.binding.pivots import build_pivot
from lakehouse.plans.binding.running import with_running
from lakehouse.plans.binding.scope import Scope, Slot
from lakehouse.plans.binding.shares import with_totals_as_subqueries
from lakehouse.plans.binding.subqueries import read_lateral
from lakehouse.plans.nodes import Constant, Node, Scan
from lakehouse.plans.select import build_select
from lakehouse.plans.sets import UNION_ALL, build_set
from lakehouse.sql.clock import readings
from lakehouse.sql.columns import Column, Columns
from lakehouse.sql.expressions import called, require_only, require_understood
from lakehouse.sql.names import ctes_for, name_of
from lakehouse.sql.parsing import Parsed, Refused, Unproven, parse, span_of
from lakehouse.sql.stamps import stamps_in
from lakehouse.sql.ties.pipes import pipe_rewrites

# A CTE counts each time that it is named, since a batch computes it each time.
MAX_NODES = 300
_ENDING = ("order", "limit", "offset")


def build_tree(parsed: Parsed, inputs: Mapping[str, Columns]) -> Node:
    """Raises `Unproven` at the first construct that is not understood."""
    if parsed.unparsed:
        raise Unproven(f"a form that only Spark may know, or else a mistake, in {parsed.unparsed.removesuffix('.')}")
    if pipe_rewrites(parsed):
        raise Unproven("a LIMIT in a pipe")
    scans = {name: partial(Scan, columns=columns, input=name) for name, columns in inputs.items()}
    return _Builder(parsed, scans, count(1)).build(parsed.tree, None)


class _Builder:
    def __init__(self, parsed: Parsed, tables: Mapping[str, Callable[[], Node]], built: Iterator[int]) -> None:
        self._parsed, self._tables, self._built = parsed, tables, built
        self._stamps = list(stamps_in(parsed).values())

    def build(self, tree: exp.Expr, outer: Scope | None) -> Node:
        if next(self._built) > MAX_NODES:
            raise Unproven(f"its size: more than {MAX_NODES} tables and subqueries, with each CTE written out")
        if (clause := tree.args.get("with_")) and clause.recursive:
            raise Unproven("WITH RECURSIVE")
        if isinstance(tree, exp.Select):
            return self._select(tree, outer)
        node = self._unlimited(tree, outer)
        for pivot in tree.args.get("pivots") or ():
            if (names := names_given(tree)) and pivot.index == 0:
                node = self._derive(f"SELECT * FROM _s AS t({', '.join(map(quote, names))})", {"_s": node})
            node = build_pivot(self._parsed, pivot, Slot(node, alias_of(tree) or "_t"), self._derive)
        return self._limited(tree, node)

    def _derive(self, sql: str, nodes: Mapping[str, Node]) -> Node:
        try:
            parsed = parse(sql)
        except Refused:
            raise Unproven(" ".join(sql.split())[:80]) from None
        tables = {name: partial(nodes.__getitem__, name) for name in nodes}
        return _Builder(parsed, tables, self._built).build(parsed.tree, None)

    def _select(self, tree: exp.Select, outer: Scope | None) -> Node:
        select = build_select(Draft(self._parsed, self.build, read_lateral, self._stamps), tree, outer)
        store_ranks(select)
        select = with_running(with_totals_as_subqueries(select, self._derive), self._derive)
        return with_stored_limit(select, is_root=tree.parent is None and "_s" not in self._tables)

    def _unlimited(self, tree: exp.Expr, outer: Scope | None) -> Node:
        if isinstance(tree, exp.SetOperation):
            return self._set(tree, outer)
        if isinstance(tree, exp.Subquery) and isinstance(tree.this, exp.Query | exp.Values):
            require_only(self._parsed, tree, "this", "alias", "with_", "pivots", "joins", *_ENDING)
            if tree.this.args.get("joins") and not isinstance(tree.this, exp.Select):
                raise Unproven(self._parsed.shown(tree))
            return self.build(tree.this, outer)
        if isinstance(tree, exp.Table) and isinstance(tree.this, exp.Identifier):
            require_only(self._parsed, tree, "this", "alias", "pivots", "joins")
            return self._table(tree)
        if isinstance(tree, exp.Values) or (isinstance(tree, exp.Table) and called(tree.this) in ("range", "explode")):
            return self._constant(tree)
        raise Unproven(self._parsed.shown(tree))

    def _limited(self, tree: exp.Expr, node: Node) -> Node:
        """Applies the ending of a query that is no SELECT."""
        clauses = [tree.args[name] for name in _ENDING if tree.args.get(name)]
        if not clauses or (tree.parent is None and isinstance(clauses[-1], exp.Order)):  # A table's rows have no order.
            return node
        if isinstance(clauses[-1], exp.Order) or (isinstance(tree, exp.Subquery) and not tree.args.get("order")):
            raise Unproven(self._parsed.shown(clauses[0]))
        if any(clause.find(exp.Query) or readings(self._parsed.tokens_in(span_of(clause))) for clause in clauses):
            raise Unproven(self._parsed.shown(clauses[0]))
        return self._derive(f"SELECT * FROM _s {' '.join(map(self._parsed.of, clauses))}", {"_s": node})

    def _table(self, table: exp.Table) -> Node:
        if (cte := ctes_for(table).get(name := name_of(table))) is None:
            if name not in self._tables:
                raise Unproven(self._parsed.shown(table))
            return self._tables[name]()
        return self.build(cte.this, None)

    def _set(self, tree: exp.SetOperation, outer: Scope | None) -> Node:
        operator, branches, left = _operator(tree), list[exp.Expr](), tree.this
        require_only(self._parsed, tree, "this", "expression", "distinct", "with_", *_ENDING)
        while operator == UNION_ALL and isinstance(left, exp.Union) and _operator(left) == UNION_ALL:
            require_only(self._parsed, left, "this", "expression")
            branches.insert(0, left.expression)
            left = left.this
        return build_set(operator, [self.build(branch, outer) for branch in (left, *branches, tree.expression)])

    def _constant(self, tree: exp.Expr) -> Node:
        require_only(self._parsed, tree, "this", "expressions", "alias", "joins")
        if tree.find(exp.Query, exp.Column):
            raise Unproven(self._parsed.shown(tree))
        for part in tree.expressions or ([] if called(tree.this) == "range" else [tree.this]):
            require_understood(self._parsed, part)
        if isinstance(tree, exp.Values):
            rows = ", ".join(f"({', '.join(map(self._parsed.of, row.expressions))})" for row in tree.expressions)
            default = [f"col{number + 1}" for number in range(len(tree.expressions[0].expressions))]
            names, source = tree.alias_column_names or default, f"VALUES {rows}"
        else:
            source = self._parsed.of(tree.this)
            names = tree.alias_column_names or ["id" if called(tree.this) == "range" else "col"]
        sql = f"SELECT * FROM {source} AS t({', '.join(map(quote, names))})"
        columns, has_time = (
            Columns([Column(name) for name in names], is_open=False),
            readings(self._parsed.tokens_in(span_of(tree))),
        )
        return Constant(columns=columns, sql=sql, has_time=bool(has_time))


def _operator(tree: exp.SetOperation) -> str:
    return tree.key.upper() + " ALL" * (not tree.args.get("distinct"))
