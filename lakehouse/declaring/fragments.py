"""The one check of the SQL expressions that constructors take: `expect`, `deleted_when`, `where` and `derive`."""

from lakehouse.errors import DeclarationError
from lakehouse.querying.fragments import require_of_one_row
from lakehouse.querying.parsing import Refused


def row_expression(sql: object, what: str, *, may_read_clock: bool = False) -> str:
    """Returns `sql` if each batch, rebuild and `verify` would get the same value of it for a row."""
    if not (isinstance(sql, str) and sql.strip()):
        raise DeclarationError(f"{what} is {sql!r}, which is not a SQL expression.")
    try:
        require_of_one_row(sql, may_read_clock=may_read_clock)
    except Refused as refusal:
        raise DeclarationError(f"{what} is {sql!r}. {refusal}") from None
    return sql
