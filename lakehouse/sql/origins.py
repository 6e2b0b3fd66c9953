"""Finds the input columns from which each column of a query takes its values."""

from collections.abc import Mapping, Sequence

from sqlglot import exp
from sqlglot.lineage import lineage

from lakehouse.sql.parsing import Parsed

Origins = dict[str, list[tuple[str, str]]]
"""For each column, in lower case, the aliases of the inputs and their columns. Filters and joins do not count."""


def origins_in(parsed: Parsed, inputs: Mapping[str, Sequence[str]]) -> Origins:
    """It is for people to read, and no plan relies on it."""
    if parsed.unparsed or not inputs:
        return {}
    schema = {exp.to_identifier(name, True).sql("spark"): dict.fromkeys(own, "unknown") for name, own in inputs.items()}
    found: Origins = {}
    for name, root in lineage(None, parsed.tree.copy(), schema, dialect="spark").items():
        leaves = ((node.source, node.name) for node in root.walk() if isinstance(node.source, exp.Table))
        pairs = {(table.name.lower(), exp.to_column(column).name) for table, column in leaves}
        found[name.lower()] = sorted(pair for pair in pairs if pair[0] in inputs)
    return found
