"""How each table is kept up to date, from its declaration and the lake's metadata."""

import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache

from lakehouse.declaring.table import Table
from lakehouse.logs import logged
from lakehouse.plans.explanation import Explanation
from lakehouse.runtime.families.reads import columns_of
from lakehouse.runtime.view import View
from lakehouse.sql.columns import Columns
from lakehouse.sql.origins import origins_in


def explain(view: View, table: Table) -> Explanation:
    return table.explain(_inputs(view, table, {}), view.progress(table))


def origins(view: View, table: Table) -> Mapping[str, Sequence[tuple[Table, str]]]:
    """For a table from SQL, the stored columns from which each of its own comes, by its name in lower case."""
    if not (table.sql and table.upstream and all(map(view.progress, table.upstream))):
        return {}
    columns = (tuple(field.name for field in view.built(read).iceberg.schema().fields) for read in table.reads.values())
    return _origins(table, tuple(columns))


@lru_cache(1024)
def _origins(table: Table, columns: Sequence[Sequence[str]]) -> Mapping[str, Sequence[tuple[Table, str]]]:
    reads = {alias.lower(): read for alias, read in table.reads.items()}
    with logged(f"Tracing the columns of {table.name}", logging.DEBUG):
        found = origins_in(table.parsed_sql, dict(zip(reads, columns, strict=True)))
        return {name: [(reads[alias], column) for alias, column in pairs] for name, pairs in found.items()}
    return {}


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
