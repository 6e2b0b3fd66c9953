"""Proves that a table's code keeps the contract of its kind, once in each process, before it commits anything."""

import logging
from collections.abc import Iterator
from weakref import WeakSet

from lakehouse.contracts.findings import Finding
from lakehouse.contracts.lineage import lineage
from lakehouse.contracts.operators import Plan
from lakehouse.declaring.code.plans import READ_AN_INPUT
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError, LostRace
from lakehouse.logs import logged
from lakehouse.plans.functions import Apply
from lakehouse.runtime.code_plans import call_code
from lakehouse.runtime.temporary_views import note_views
from lakehouse.runtime.view import View
from lakehouse.spark.failures import explain
from lakehouse.sql.fragments import names_in

_ACTION = Finding(
    "an action on an input, such as collect(), first() or a pivot without its values,",
    "sees only the rows of one batch",
    "Use lh.query, or give the table that it sums up in lookups=.",
)

_passed, _repeatable = WeakSet[Table](), WeakSet[Table]()


def require_contract(view: View, table: Table) -> None:
    """Raises unless the code is proved right, so also if it is only doubtful, or if its plan cannot be read."""
    if table in _passed or not table.has_contract:
        return
    if table.is_unchecked:
        note_views(table, _plan_if_any(view, table))
    elif finding := _first_finding(view, table):
        kind = f"lh.{table.kind}" if table.upstream else "parse"
        raise LakehouseError(
            f"The code at {table.declared_at} may break the contract of {kind}: {finding.construct} {finding.why}. "
            f"Nothing was written. {finding.advice} If the code is right for your data, say so with unchecked=True."
        )
    _passed.add(table)


def is_repeatable(table: Table) -> bool:
    """Whether its code has been proved to give the same rows for the same input, with no stamp among their columns."""
    return table in _repeatable


def stamps_of(view: View, table: Table) -> list[str]:
    """Its columns that only tell when a row was computed. No two computations agree in those."""
    with logged(f"Finding the stamps of {table.name}", logging.DEBUG):  # Unchecked code may have no lineage.
        return _stamps(call_code(view, table)()) if table.has_contract else list(table.stamps)
    return []


def _plan_if_any(view: View, table: Table) -> Plan | None:
    with logged(f"Reading the plan of {table.name}", logging.DEBUG):
        return call_code(view, table)()
    return None


def _first_finding(view: View, table: Table) -> Finding | None:
    try:
        read_plan = call_code(view, table)
    except LakehouseError as error:
        if READ_AN_INPUT in str(error):
            return _ACTION
        raise
    try:
        note_views(table, plan := read_plan())
        if (finding := next(_findings(table, plan), None)) is None and not _stamps(plan):
            _repeatable.add(table)
        return finding
    except LostRace:
        raise
    except Exception as error:
        if READ_AN_INPUT in str(error):
            return _ACTION
        return Finding("its plan", f"could not be checked ({explain(error)})", "Write it in a simpler way.")


def _findings(table: Table, plan: Plan) -> Iterator[Finding]:
    assert isinstance(table.root, Apply)
    yield from table.root.breaches(plan)
    if not table.upstream:  # A source computes each row once.
        return
    deciding = {"its event time": {(table.event_time or "").lower()}}
    deciding |= {f"the expectation {r.name}": names_in(r.condition) for r in table.expectations if not r.may_read_clock}
    for stamp in _stamps(plan):
        for what in (what for what, names in deciding.items() if stamp in names):
            why = f"has another value in each run, and {what} depends on it"
            yield Finding(f"the stamp {stamp}", why, "Use a column of the input there.")


def _stamps(plan: Plan) -> list[str]:
    return [name for name, term in lineage(plan).items() if term.clock]
