"""The first rows in some order. They are stored, and chosen anew from all rows only if one of them goes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.caching import cached_property
from lakehouse.column_names import SIGN
from lakehouse.errors import LakehouseError
from lakehouse.operators.changes import Changes, between, changes_of
from lakehouse.operators.rows import Rows, Wanted, having, rows_of
from lakehouse.operators.totals import HASH, cast
from lakehouse.plans.first import First
from lakehouse.spark.columns import col, union
from lakehouse.spark.comparing.difference import copies, netted, with_sign
from lakehouse.spark.keys.sets import KeySet
from lakehouse.spark.keys.values import keys_of
from lakehouse.spark.sql import run_sql
from lakehouse.spark.types import sortable, to_iceberg
from lakehouse.sql.columns import Column

_IS_ROW = "_is_row"


@rows_of.register
def _rows(node: First, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    stored = rows.stored.get(node.identity)
    return having(node, stored.rows(node, is_new) if stored else _run(node.result, _chosen(node, rows, is_new)), wanted)


@changes_of.register
def _changes(node: First, changes: Changes) -> DataFrame:
    stored = changes.rows.stored.get(node.identity)
    return stored.changes(node) if stored else changes.anew(node)


def candidates(first: DataFrame, net: DataFrame, *, may_lose_rows: bool) -> DataFrame | None:
    """The rows among which the `first` are after the `net` changes. None if one has gone, since any may follow it."""
    if may_lose_rows:
        # The least of 0.0 and -0.0 may be either, so here they count as equal.
        signs = union([with_sign(first, 1), net.where(F.col(SIGN) < 0)]).groupBy(*map(sortable, first.schema))
        if not signs.agg((F.min(SIGN) * F.max(SIGN)).alias(SIGN)).where(F.col(SIGN) < 0).isEmpty():
            return None
    return union([first, copies(net.where(F.col(SIGN) > 0)).drop(SIGN)])


def columns_in(rows: DataFrame) -> list[Column]:
    return [Column(field.name, field.dataType.simpleString()) for field in rows.schema]


def _chosen(node: First, rows: Rows, is_new: bool) -> DataFrame:
    return _run(node.choice, rows.of(node.child, is_new))


def _run(text: Callable[[Sequence[Column]], str], rows: DataFrame) -> DataFrame:
    return run_sql(rows.sparkSession, text(columns_in(rows)), {"_s": rows})


@dataclass(frozen=True)
class Choice:
    """The form in which the chosen rows are stored: by position, and all under one hash."""

    node: First
    schema: StructType

    @classmethod
    def of(cls, node: First, rows: Rows) -> "Choice | None":
        """None if Iceberg lacks one of their types, or if their names do not tell them apart."""
        choice = cls(node, (child := rows.of(node.child, True)).schema)
        try:
            to_iceberg(choice.typed(child).schema)
        except LakehouseError:
            return None
        return choice if len({name.lower() for name in child.columns}) == len(child.columns) else None

    @property
    def identity(self) -> int:
        return self.node.identity

    def computed(self, rows: Rows, is_new: bool) -> DataFrame:
        return _chosen(self.node, rows, is_new)

    def typed(self, rows: DataFrame) -> DataFrame:
        return rows.toDF(*self._positions).selectExpr("*", f"true AS {_IS_ROW}")

    def with_hash(self, rows: DataFrame) -> DataFrame:
        return rows.selectExpr("*", f"0L AS {HASH}")

    def stored(self, memory: DataFrame) -> DataFrame:
        values = (
            cast(name, field.dataType.simpleString()) for name, field in zip(self._positions, self.schema, strict=True)
        )
        return memory.where(col(_IS_ROW)).selectExpr(*values).toDF(*self.schema.names)

    @property
    def _positions(self) -> list[str]:
        return [f"_c{index}" for index in range(len(self.schema))]


@dataclass
class Chosen:
    """The chosen rows, before a batch and after it. Its fields are like those of `Groups`."""

    form: Choice
    batch: Rows
    read: Callable[[], DataFrame]
    source: Changes | None = None
    only_inserts: bool = False
    find: Callable[[KeySet], DataFrame] | None = None

    def rows(self, node: object, is_new: bool) -> DataFrame:
        return _run(self.form.node.result, self.after if is_new else self.before)

    def changes(self, node: object) -> DataFrame:
        return between(partial(self.rows, node))

    @cached_property
    def before(self) -> DataFrame:
        if self.find and (hashes := keys_of(self.form.with_hash(self.batch.session.range(1)).select(HASH))):
            return self.find(hashes)
        return self.read()

    @property
    def after(self) -> DataFrame:
        return self.merged if self.source else self.before

    @cached_property
    def merged(self) -> DataFrame:
        assert self.source is not None
        node = self.form.node
        net = self.batch.kept(netted(self.source.of(node.child).toDF(*self.form.schema.names, SIGN)))
        among = candidates(self.before, net, may_lose_rows=not (self.only_inserts and node.child.is_linear))
        return (self.form.computed(self.batch, True) if among is None else _run(node.choice, among)).localCheckpoint()
