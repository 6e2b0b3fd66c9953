"""Tells when something that dbt wrote into a model's text no longer holds."""

from lakehouse.dbt_projects.compilation import seed_digest
from lakehouse.dbt_projects.tables import Declared
from lakehouse.declaring.edits import has_its_shape
from lakehouse.execution.context import Context
from lakehouse.operations.checks import failures_in
from lakehouse.operations.compiled import other_columns
from lakehouse.runtime.view import View


def why_stale(context: Context, declared: Declared) -> str | None:
    """It reads only metadata."""
    compiled_for = {name: digest for node in declared.nodes.values() for name, digest in node.compiled_for.items()}
    if change := other_columns(context.store, compiled_for):
        return change
    view = View.of(context, declared.question_checks)
    for check in declared.question_checks:
        record = view.progress(check)
        if record and has_its_shape(check, record) and failures_in(view, check):
            return f"A query whose answer dbt wrote into {check.declared_at.rpartition(':')[0]} now gives another."
    return None


def edited_seed(declared: Declared) -> str | None:
    """dbt tells a seed's types from its rows, so any edit may change them."""
    for node in declared.nodes.values():
        if node.seed and node.seed.digest != seed_digest(declared.folder / node.file):
            return f"{node.file} has changed."
    return None
