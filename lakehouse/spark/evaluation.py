"""Ways to build, plan and compute an expression only once."""

import logging
from collections.abc import Callable, Mapping, Sequence
from threading import Lock
from typing import Any, ParamSpec, TypeVar

from cachetools import LRUCache, cached
from pyspark import StorageLevel
from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql.utils import is_remote

from lakehouse.logs import logged

_FEW_COLUMNS = 50
# With less input than this, using more than one task costs more than it saves.
SMALL_BYTES = 8 * 2**20

Args = ParamSpec("Args")
Built = TypeVar("Built")
Transform = Callable[[DataFrame], DataFrame]


def coalesced(rows: DataFrame, size: int) -> DataFrame:
    """Puts a small input in one task, so that it needs no shuffle, which Spark would plan and run separately."""
    return rows.coalesce(1) if size < SMALL_BYTES else rows


def kept_on_disk(rows: DataFrame) -> DataFrame:
    """Has Spark compute many rows only once. On the heap, they would keep Java's collector busy."""
    return rows.localCheckpoint(eager=False, storageLevel=StorageLevel.DISK_ONLY)


def once(value: Column) -> Column:
    """Wraps a costly value in a generator, so that Spark cannot copy it into each expression or filter that uses it."""
    return F.explode(F.array(value))


def select_once(frame: DataFrame, columns: Sequence[Column | str]) -> DataFrame:
    """Selects several columns through one generator, so that each is computed only once, as with `once`."""
    return frame.select(F.struct(*columns).alias("_columns")).select(F.inline(F.array("_columns")))


def sealed(frame: DataFrame) -> DataFrame:
    """Hides from Spark's optimizer how the columns came about, so that it moves no filter below and infers nothing."""
    return select_once(frame, ["*"])


def select_any(frame: DataFrame, columns: Sequence[Column | str]) -> DataFrame:
    """Selects any number of columns. Under a filter, a plain `select` of many takes quadratic time to plan."""
    return frame.select(*columns) if len(columns) <= _FEW_COLUMNS else select_once(frame, columns)


def let(value: Column, use: Callable[[Column], Column]) -> Column:
    """Computes `value` once within an expression, however often it is used."""
    return F.get(F.transform(F.array(value), lambda bound: use(bound)), 0)


def observed(observation: Observation) -> Mapping[str, Any]:
    """Waits for the observed values and returns them. There are none if Spark has optimized the observed stage away."""
    with logged("Observing a batch", logging.DEBUG):
        return observation.get
    return {}


def built_once(build: Callable[Args, Built]) -> Callable[Args, Built]:
    """Remembers a function's column expressions by its arguments, for the batches that follow.

    On a classic session each part of an expression takes several calls to Java, and a reader has hundreds of parts.
    """
    return cached(LRUCache(1024), key=lambda *args: (is_remote(), *args), lock=Lock())(build)
