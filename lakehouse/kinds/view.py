"""`lh.view`: a query that stores nothing, and is computed as a part of each query that reads it."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from lakehouse.declaring.code.statement import Statement, refusing
from lakehouse.declaring.options import declaring, described, require_name, users_line
from lakehouse.declaring.table import Checked, Table
from lakehouse.declaring.views import InlinedView, Readable
from lakehouse.kinds.query import declare, named_inputs, tables_read

_FIELDS = ("name", "columns", "asset_key", "group", "owners", "tags")


class ViewOptions(TypedDict, total=False):
    description: str
    columns: Mapping[str, str]
    asset_key: str | Sequence[str]
    group: str
    owners: Sequence[str]
    tags: Mapping[str, str]


def view(
    name: str, sql: str, *, inputs: Mapping[str, Readable] | None = None, **options: Unpack[ViewOptions]
) -> InlinedView:
    """A named Spark SQL query that other queries, views and checks can read. It is an asset, and has no table.

    Args:
        inputs: Any tables and views, under the names that the query gives them.
    """
    with declaring(name):
        known = named_inputs(inputs)
    with refusing(name, place := users_line(), in_file=False):
        statement = Statement.of(sql, place, known)
        reads = tables_read(statement, known)
    with declaring(name):
        return declare_view(name, statement, reads, options)


def declare_view(name: str, statement: Statement, reads: Mapping[str, Readable], options: Any) -> InlinedView:
    require_name(name)
    fields = described(name, "view", options, ViewOptions.__optional_keys__, None)
    found = InlinedView(
        **{field: fields[field] for field in _FIELDS},
        declared_at=statement.place,
        description=fields["description"],
        statement=statement,
        reads=reads,
    )
    _ = found.size, found.below  # Asked for later, they would go up a whole chain at once.
    return found


def as_table(view: InlinedView) -> Table:
    """A query with the same rows, to compute once. As a check, it is never timed and may read any table."""
    return declare(view.name, view.statement, view.reads, {}, Checked(view, "rows"))
