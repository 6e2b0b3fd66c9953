"""What a check on a whole table has found. Its own table has the failures, so metadata tells how many there are."""

from lakehouse.declaring.table import Table
from lakehouse.runtime.view import View


def failures_in(view: View, check: Table) -> int | None:
    """None until it has been evaluated."""
    record = view.progress(check)
    return view.built(check).rows if record and record.has_begun and not record.unbuilt else None


def check_warning(view: View, table: Table) -> str | None:
    if not (table.checked and (count := failures_in(view, table))):
        return None
    subject, name, _ = table.checked
    failures = f"{count:,} failure{'s' * (count > 1)}"
    return f"{subject.name} has {failures} of {name}. To see them: lakehouse check {subject.name}"
