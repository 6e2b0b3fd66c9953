"""Closings: a truncate, or the end of a snapshot. Each ends every row of a database's table that is older than it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import CHANGED_AT, DEBEZIUM, LOG_POSITION, REASON, SEQUENCE
from lakehouse.errors import LakehouseError
from lakehouse.spark.evaluation import built_once

_CLOSINGS, _LEAST_TABLE, _GREATEST_TABLE = "_closings", "_least_table", "_greatest_table"
_IN_CURSOR = "debezium"


class Closing(NamedTuple):
    position: int
    micros: int
    arrival: int
    """The `_sequence` of the change that told of it."""


class Tally(NamedTuple):
    """What a source's record says of its closings, so that a reader need not search each batch for them."""

    closings: int = 0
    has_several_tables: bool = False

    @staticmethod
    def of(cursor: Mapping[str, Any]) -> "Tally":
        noted = cursor.get(_IN_CURSOR, {})
        return Tally(noted.get("closings", 0), len(noted.get("tables", ())) > 1)


def is_closing() -> Column:
    return F.col(DEBEZIUM)["ends_snapshot"] | (F.col(DEBEZIUM)["op"] == "t")


@built_once
def measures() -> list[Column]:
    """Aggregates over a source's batch, for `with_measured`. A table is known by a hash of its name, which is not 0."""
    is_accepted = F.col(REASON).isNull()
    table = F.when(is_accepted, F.crc32(F.col(DEBEZIUM)["table"]) + 1)
    return [
        F.count_if(is_accepted & is_closing()).alias(_CLOSINGS),
        F.coalesce(F.min(table), F.lit(0)).alias(_LEAST_TABLE),
        F.coalesce(F.max(table), F.lit(0)).alias(_GREATEST_TABLE),
    ]


def with_measured(cursor: Mapping[str, Any], counts: Mapping[str, int]) -> Mapping[str, Any]:
    noted = cursor.get(_IN_CURSOR, {})
    tables = {*noted.get("tables", ()), counts.get(_LEAST_TABLE, 0), counts.get(_GREATEST_TABLE, 0)} - {0}
    closings = noted.get("closings", 0) + counts.get(_CLOSINGS, 0)
    return {**cursor, _IN_CURSOR: {"closings": closings, "tables": sorted(tables)[:2]}}


def closings_in(
    log: DataFrame, name: str, known: Iterable[Closing] = (), *, has_several_tables: bool = False, is_checked: bool
) -> Sequence[Closing]:
    """The closings in a log and those `known` from its past, in order.

    A log of several tables has none, since a folded row does not say which table it is from.
    """
    if not {DEBEZIUM, LOG_POSITION, CHANGED_AT, SEQUENCE} <= set(log.columns):
        return sorted(known)
    facts, position = F.col(DEBEZIUM), F.col(LOG_POSITION)
    closing = F.when(is_closing(), F.struct(position, F.unix_micros(CHANGED_AT), SEQUENCE))
    oldest = F.min(F.when(~facts["in_first_transaction"], position))
    tables = log.groupBy(facts["table"]).agg(oldest, F.collect_set(closing)).collect()
    if not has_several_tables and sum(table is not None for table, _, _ in tables) <= 1:
        found = [Closing(int(at), micros or 0, arrival) for _, _, each in tables for at, micros, arrival in each]
        first_copies = {closing.position: closing for closing in sorted([*known, *found], reverse=True)}
        return sorted(first_copies.values())
    for table, least, each in tables:
        if is_checked and any(least < closing[0] for closing in each):
            raise LakehouseError(
                f"{name} has the changes of several tables, and {table} was truncated or has had another snapshot. "
                "Its rows cannot be told from the others'. Nothing was changed. Read each table with a source and an "
                "lh.latest of its own, and unite those in an lh.query. Or keep its old rows, with unchecked=True."
            )
    return []
