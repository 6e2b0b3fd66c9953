"""Runs a user's SQL with its ties broken. That takes the types of its inputs, so it is worked out once for each."""

from collections.abc import Mapping, Sequence
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache, cached
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame

from lakehouse.errors import LakehouseError
from lakehouse.spark.failures import explain
from lakehouse.spark.sql import run_sql
from lakehouse.sql.columns import Column
from lakehouse.sql.parsing import Parsed, Refused, Unproven, parse
from lakehouse.sql.ties.breaking import has_ties, with_ties_broken


class Decided(NamedTuple):
    parsed: Parsed
    """The query, whose parts give a text with one answer."""

    names: Sequence[str]
    """Those of its columns. Spark makes one up from the text where there is no alias, which must be the user's text."""


def run_with_one_answer(sql: str, frames: Mapping[str, DataFrame]) -> DataFrame:
    if (found := decided(sql, frames)) is None:
        return _run(sql, frames)
    return _run(found.parsed.whole, frames).toDF(*found.names)


def decided(sql: str, frames: Mapping[str, DataFrame]) -> Decided | None:
    """None if the query has one answer as it is."""
    return _decided(parsed, frames) if (parsed := _with_ties(sql)) else None


@cached(LRUCache(2048), lock=Lock())
def _with_ties(sql: str) -> Parsed | None:
    try:
        parsed = parse(sql)
    except Refused:  # `lh.query` has refused such a text. For other kinds it is left to Spark, which knows more forms.
        return None
    try:
        return parsed if has_ties(parsed) else None
    except Refused as refusal:
        raise LakehouseError(str(refusal)) from None


def _by_columns(parsed: Parsed, frames: Mapping[str, DataFrame]) -> tuple[object, ...]:
    return (parsed, *sorted((name, rows.schema.simpleString()) for name, rows in frames.items()))


@cached(LRUCache(2048), key=_by_columns, lock=Lock())
def _decided(parsed: Parsed, frames: Mapping[str, DataFrame]) -> Decided:
    def describe(sql: str) -> list[Column] | None:
        try:
            return [Column(field.name, field.dataType.simpleString()) for field in _run(sql, frames).schema]
        except AnalysisException:
            return None

    names = _run(parsed.text, frames).columns
    try:
        rewritten = with_ties_broken(parsed, describe)
        _ = _run(rewritten.whole, frames).schema
    except (Refused, Unproven, AnalysisException) as error:
        cause = explain(error) if isinstance(error, AnalysisException) else error
        raise LakehouseError(
            "SQL allows the query several answers, and its ties could not be broken. Move each window function, "
            f"LIMIT, first() or the like to a SELECT of its own over named columns. The cause: {cause}"
        ) from error
    return Decided(rewritten, names)


def _run(sql: str, frames: Mapping[str, DataFrame]) -> DataFrame:
    return run_sql(next(iter(frames.values())).sparkSession, sql, frames)
