"""Computes, in one query, the rows that a batch adds to a table and its side tables, and the stored ones that go."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.spark.columns import union
from lakehouse.spark.evaluation import kept_on_disk
from lakehouse.spark.fetching import Fetched, fetch
from lakehouse.spark.keys.sets import FILE, POSITION
from lakehouse.storage.commits.deletes import Positions


class Part(NamedTuple):
    """What changes in one table."""

    added: DataFrame | Fetched
    number_added: int
    removed: DataFrame | Fetched
    positions: Positions


def computed(parts: Mapping[str, DataFrame], max_fetched: int) -> dict[str, Part]:
    """A row with a `FILE` and a `POSITION` is to go, and any other to come. The run takes up to `max_fetched`."""
    tagged = union(_tagged(name, rows) for name, rows in parts.items())
    if (fetched := fetch(tagged, max_fetched)) is not None:
        return {name: _in_arrow(fetched, name) for name in parts}
    tagged = kept_on_disk(tagged)
    return {name: _in_spark(tagged, name) for name in parts}


def _tagged(name: str, rows: DataFrame) -> DataFrame:
    if FILE not in rows.columns:
        return rows.selectExpr(f"struct(*) AS {name}", f"string(NULL) AS {FILE}", f"bigint(NULL) AS {POSITION}")
    return rows.selectExpr(f"struct(* EXCEPT ({FILE}, {POSITION})) AS {name}", FILE, POSITION)


def _in_arrow(tagged: Fetched, name: str) -> Part:
    own = tagged.where(tagged.rows[name].is_valid())
    added, removed = own.where(own.rows[FILE].is_null()), own.where(own.rows[FILE].is_valid())
    lists = removed.rows.select([FILE, POSITION]).group_by(FILE, use_threads=False).aggregate([(POSITION, "list")])
    return Part(added.fields_of(name), len(added.rows), removed.fields_of(name), _positions(lists, 1))


def _in_spark(tagged: DataFrame, name: str) -> Part:
    own = tagged.where(F.col(name).isNotNull())
    groups = own.groupBy(FILE).agg(F.count("*"), F.collect_list(POSITION)).toArrow()
    number_added = sum(groups.filter(groups[FILE].is_null())[1].to_pylist())
    added, removed = (own.where(f"{FILE} IS {test}").select(f"{name}.*") for test in ("NULL", "NOT NULL"))
    return Part(added, number_added, removed, _positions(groups, 2))


def _positions(groups: pa.Table, column: int) -> Positions:
    return {file: groups[column][index].values for index, file in enumerate(groups[FILE].to_pylist()) if file}
