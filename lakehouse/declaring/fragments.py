"""The one check of the SQL expressions that constructors take: `expect`, `deleted_when`, `where` and `derive`."""

from functools import lru_cache

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.declaring.code.plans import require_repeatable
from lakehouse.errors import DeclarationError
from lakehouse.sql.clock import expression_at
from lakehouse.sql.fragments import needs_spark_to_check, parse_fragment, require_of_one_row
from lakehouse.sql.parsing import Refused
from lakehouse.sql.stamps import UNSTAMPED


def row_expression(sql: object, what: str, *, may_read_clock: bool = False) -> str:
    """Returns `sql` if each batch, rebuild and `verify` would get the same value of it for a row."""
    if not (isinstance(sql, str) and sql.strip()):
        raise DeclarationError(f"{what} is {sql!r}, which is not a SQL expression.")
    try:
        require_of_one_row(sql, may_read_clock=may_read_clock)
    except Refused as refusal:
        raise DeclarationError(f"{what} is {sql!r}. {refusal}") from None
    return sql


def require_repeatable_over(rows: DataFrame, sql: str | None, *, may_read_clock: bool = False) -> None:
    """Finishes the check of a `row_expression` where it is used. Few need that, and those only once."""
    if sql and _needs_spark(sql):
        sql = expression_at(sql, UNSTAMPED)
        require_repeatable(lambda rows: rows.select(F.expr(sql)), {"rows": rows}, f"In {sql}", sql, may_read_clock)


@lru_cache(1024)
def _needs_spark(sql: str) -> bool:
    return needs_spark_to_check(parse_fragment(sql))
