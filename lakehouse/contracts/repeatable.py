"""What a query or an expression may not do, where only Spark's plan shows it: its text has been checked at load."""

from collections.abc import Iterator

from lakehouse.contracts.findings import NOT_DETERMINISTIC, Breach, Finding
from lakehouse.contracts.operators import CONSTANT_ROWS, Operator, Plan
from lakehouse.contracts.proof import undeclared
from lakehouse.contracts.terms import Terms, clock_breach


def check_repeatable(plan: Plan, *, may_read_clock: bool = False) -> Iterator[Finding]:
    if not plan.is_deterministic:
        yield NOT_DETERMINISTIC
    yield from map(undeclared, _undeclared_tables(plan.root))
    if may_read_clock:
        return
    terms = Terms()
    for expression in (each for operator in plan.root.walk() for each in operator.expressions):
        try:
            if clock := terms.of(expression, {}).clock:
                yield clock_breach(clock).finding
        except Breach as breach:
            yield breach.finding


def _undeclared_tables(root: Operator) -> Iterator[Operator]:
    waiting = [root]
    while waiting:
        if not (operator := waiting.pop()).is_given:
            waiting += [*operator.children, *operator.subqueries]
            if not operator.children and operator.name not in (*CONSTANT_ROWS, "CTERelationRef", "UnionLoopRef"):
                yield operator
