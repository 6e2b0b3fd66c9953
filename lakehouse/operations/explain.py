"""How each table is kept up to date, from its declaration and the lake's metadata."""

from collections.abc import Mapping

from lakehouse.declaring.table import Table
from lakehouse.logs import logged
from lakehouse.plans.explanation import Explanation
from lakehouse.runtime.families.reads import columns_of
from lakehouse.runtime.view import View
from lakehouse.sql.columns import Columns


def explain(view: View, table: Table) -> Explanation:
    return table.explain(_inputs(view, table, {}), view.progress(table))


def _inputs(view: View, table: Table, known: dict[Table, Columns]) -> Mapping[str, Columns]:
    reads = table.reads if table.passes_columns else {}
    return {
        alias: known.get(read) or known.setdefault(read, _columns(view, read, known)) for alias, read in reads.items()
    }


def _columns(view: View, table: Table, known: dict[Table, Columns]) -> Columns:
    """A table's stored columns, or else what can be said of them before it is built."""
    with logged(f"Reading the columns of {table.name}"):
        if state := view.state(table):
            return columns_of(state)
    is_any_built = any(view.progress(other) for other in table.ancestors)
    return table.columns_given(_inputs(view, table, known)) if is_any_built else table.declared_columns
