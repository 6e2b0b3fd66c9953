"""Builds the tree of nodes for a parsed query."""

from collections.abc import Mapping
from itertools import count

from sqlglot import exp

from lakehouse.column_names import quote
from lakehouse.plans.binding.joins import Draft
from lakehouse.plans.binding.scope import Scope
from lakehouse.plans.binding.subqueries import read_lateral
from lakehouse.plans.nodes import Constant, Node, Scan
from lakehouse.plans.select import build_select
from lakehouse.plans.sets import UNION_ALL, build_set
from lakehouse.sql.columns import Column, Columns
from lakehouse.sql.expressions import called, require_only, require_understood
from lakehouse.sql.names import ctes_for, name_of
from lakehouse.sql.parsing import Parsed, Unproven
from lakehouse.sql.ties.pipes import pipe_rewrites

# A CTE counts each time that it is named, since a batch computes it each time.
MAX_NODES = 300


def build_tree(parsed: Parsed, inputs: Mapping[str, Columns]) -> Node:
    """Raises `Unproven` at the first construct that is not understood."""
    if pipe_rewrites(parsed):
        raise Unproven("a LIMIT in a pipe")
    return _Builder(parsed, inputs).build(parsed.tree, None)


class _Builder:
    def __init__(self, parsed: Parsed, inputs: Mapping[str, Columns]) -> None:
        self._parsed, self._inputs, self._built = parsed, inputs, count(1)

    def build(self, tree: exp.Expr, outer: Scope | None) -> Node:
        if next(self._built) > MAX_NODES:
            raise Unproven(f"its size: more than {MAX_NODES} tables and subqueries, with each CTE written out")
        if (clause := tree.args.get("with_")) and clause.recursive:
            raise Unproven("WITH RECURSIVE")
        if isinstance(tree, exp.Select):
            return build_select(Draft(self._parsed, self.build, read_lateral), tree, outer)
        if isinstance(tree, exp.SetOperation):
            return self._set(tree, outer)
        if isinstance(tree, exp.Subquery) and isinstance(tree.this, exp.Query | exp.Values):
            require_only(self._parsed, tree, "this", "alias", "with_")
            return self.build(tree.this, outer)
        if isinstance(tree, exp.Table) and isinstance(tree.this, exp.Identifier):
            require_only(self._parsed, tree, "this", "alias")
            return self._table(tree)
        if isinstance(tree, exp.Values) or (isinstance(tree, exp.Table) and called(tree.this) in ("range", "explode")):
            return self._constant(tree)
        raise Unproven(self._parsed.shown(tree))

    def _table(self, table: exp.Table) -> Node:
        if (cte := ctes_for(table).get(name := name_of(table))) is None:
            return Scan(columns=self._inputs[name], input=name)
        return self.build(cte.this, None)

    def _set(self, tree: exp.SetOperation, outer: Scope | None) -> Node:
        operator, branches, left = _operator(tree), list[exp.Expr](), tree.this
        require_only(self._parsed, tree, "this", "expression", "distinct", "with_", *["order"] * (not tree.parent))
        while operator == UNION_ALL and isinstance(left, exp.Union) and _operator(left) == UNION_ALL:
            require_only(self._parsed, left, "this", "expression")
            branches.insert(0, left.expression)
            left = left.this
        return build_set(operator, [self.build(branch, outer) for branch in (left, *branches, tree.expression)])

    def _constant(self, tree: exp.Expr) -> Node:
        require_only(self._parsed, tree, "this", "expressions", "alias")
        if tree.find(exp.Query, exp.Column):
            raise Unproven(self._parsed.shown(tree))
        for part in tree.expressions or ([] if called(tree.this) == "range" else [tree.this]):
            require_understood(self._parsed, part)
        if isinstance(tree, exp.Values):
            rows = ", ".join(f"({', '.join(map(self._parsed.of, row.expressions))})" for row in tree.expressions)
            default = [f"col{number + 1}" for number in range(len(tree.expressions[0].expressions))]
            names, source = tree.alias_column_names or default, f"VALUES {rows}"
        else:
            source = self._parsed.between(tree.meta["name"])
            names = tree.alias_column_names or ["id" if called(tree.this) == "range" else "col"]
        sql = f"SELECT * FROM {source} AS t({', '.join(map(quote, names))})"
        return Constant(columns=Columns([Column(name) for name in names], is_open=False), sql=sql)


def _operator(tree: exp.SetOperation) -> str:
    return tree.key.upper() + " ALL" * (not tree.args.get("distinct"))
