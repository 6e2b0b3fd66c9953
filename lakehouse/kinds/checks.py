"""Checks on whole tables. Each is a query for the rows that break a rule, and is kept like any other."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict, Unpack

from lakehouse.column_names import quote
from lakehouse.declaring.code.statement import Statement, refusing
from lakehouse.declaring.options import choice, declaring, did_you_mean, names, users_line
from lakehouse.declaring.table import Checked, Table
from lakehouse.declaring.views import Readable
from lakehouse.errors import DeclarationError
from lakehouse.kinds.query import declare, named_inputs, readable, tables_read
from lakehouse.planning.times import Duration


class CheckOptions(TypedDict, total=False):
    description: str
    severity: Literal["error", "warn"]
    every: Duration
    tick: Duration


def check(
    name: str, table: Readable, sql: str, *, inputs: Mapping[str, Readable], **options: Unpack[CheckOptions]
) -> Table:
    """A rule about `table`, which fails for as long as the query gives any row.

    Args:
        name: As Dagster shows it among the table's checks.
        inputs: Any tables and views, under the names that the query gives them.
    """
    with declaring(f"The check {name}"):
        subject, known = readable(table, "The table"), named_inputs(inputs)
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)):
            raise DeclarationError("Name it in letters, digits and underscores, a letter first.")
        if unknown := min(options.keys() - CheckOptions.__optional_keys__, default=None):
            raise DeclarationError(
                f"It takes no {unknown}=.{did_you_mean(unknown, sorted(CheckOptions.__optional_keys__))}"
            )
    with refusing(f"The check {name}", place := users_line(), in_file=False):
        statement = Statement.of(sql, place, known)
        reads = tables_read(statement, known)
    namespace, _, short = subject.name.rpartition(".")
    own_name = f"{plain_name(namespace)}.{plain_name(short)}__{name}"
    with declaring(f"The check {name}"):
        keywords = {**options, "asset_key": subject.asset_key}
        only_warns = choice(options.get("severity", "error"), "severity", "error", "warn") == "warn"
        keywords.pop("severity", None)
        return declare(own_name, statement, reads, keywords, Checked(subject, name, only_warns))


def unique(table: Readable, *columns: str, **options: Unpack[CheckOptions]) -> Table:
    """Checks that no two rows are equal in all of `columns`. As in SQL, a row with a null there equals no other."""
    with declaring("lh.unique"):
        key = list(map(quote, names(columns, "The list of columns", required=True)))
    listed = ", ".join(key)
    counted = f"SELECT {listed}, count(*) OVER (PARTITION BY {listed}) AS _copies FROM rows WHERE {_none_null(key)}"
    options.setdefault("description", f"No two rows have the same {' and '.join(columns)}.")
    sql = f"SELECT DISTINCT * FROM ({counted}) WHERE _copies > 1"
    return check(_named("unique", columns), table, sql, inputs={"rows": table}, **options)


def references(
    table: Readable,
    columns: str | Sequence[str],
    other: Readable,
    other_columns: str | Sequence[str],
    **options: Unpack[CheckOptions],
) -> Table:
    """Checks that each row's `columns` are the `other_columns` of some row of `other`, unless one of them is null."""
    with declaring("lh.references"):
        own, theirs = names(columns, "columns", required=True), names(other_columns, "other_columns", required=True)
        if len(own) != len(theirs):
            raise DeclarationError(f"It pairs {len(own)} columns with {len(theirs)}. Give as many of each.")
        target = readable(other, "The other table").name
    key = [f"rows.{quote(name)}" for name in own]
    on = " AND ".join(f"{here} = other.{quote(there)}" for here, there in zip(key, theirs, strict=True))
    listed = ", ".join(key)
    unmatched = f"FROM rows LEFT ANTI JOIN other ON {on} WHERE {_none_null(key)}"
    sql = f"SELECT {listed}, count(*) AS _referring {unmatched} GROUP BY {listed}"
    options.setdefault("description", f"Each {' and '.join(own)} is the {' and '.join(theirs)} of a row of {target}.")
    name = _named("references", [*own, target.rpartition(".")[2]])
    return check(name, table, sql, inputs={"rows": table, "other": other}, **options)


def _none_null(columns: Sequence[str]) -> str:
    return " AND ".join(f"{column} IS NOT NULL" for column in columns)


def _named(kind: str, words: Sequence[str]) -> str:
    return plain_name("_".join([kind, *words]))


def plain_name(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)
