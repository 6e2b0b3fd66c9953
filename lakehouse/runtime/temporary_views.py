"""Keeps apart the steps whose code makes temporary views. They share a session, so one could read the other's."""

from weakref import WeakKeyDictionary

from lakehouse.contracts.operators import Plan
from lakehouse.declaring.table import Table
from lakehouse.errors import LostRace

# A view that a library makes shows only in the plan, once the code has been called.
_reads_views = WeakKeyDictionary[Table, bool]()


def note_views(table: Table, plan: Plan | None) -> None:
    """Raises `LostRace` if the table turns out to need a turn, since this step did not wait for one."""
    views = [operator.text for operator in plan.root.walk() if operator.name == "View"] if plan else []
    was_known = _makes_views(table)
    _reads_views[table] = was_known or any("`_pyspark_" not in view for view in views)  # PySpark's own are unique.
    if _makes_views(table) and not was_known:
        raise LostRace("its code makes a temporary view, and so must take turns")


def must_take_turns(one: Table, other: Table) -> bool:
    return (_makes_views(one) and _may_make_views(other)) or (_may_make_views(one) and _makes_views(other))


def _makes_views(table: Table) -> bool:
    return _reads_views.get(table, table.makes_temporary_views)


def _may_make_views(table: Table) -> bool:
    return _reads_views.get(table, table.has_contract)
