"""Keeps a query's totals and first rows in its memory: a column of structs for each, and the hash of their keys."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from pyspark.sql import DataFrame

from lakehouse.execution.context import Context
from lakehouse.execution.look_ups import rows_of_keys
from lakehouse.kinds.keyed_query import KeyedQuery
from lakehouse.operators.aggregate import Groups
from lakehouse.operators.changes import Changes
from lakehouse.operators.first import Chosen
from lakehouse.operators.rows import Rows
from lakehouse.operators.totals import HASH, Totals
from lakehouse.spark.columns import union
from lakehouse.spark.evaluation import coalesced, sealed
from lakehouse.spark.keys.sets import FILE, POSITION, KeySet
from lakehouse.spark.tables import Writers
from lakehouse.storage.sides import MEMORY
from lakehouse.writing.batch import Batch
from lakehouse.writing.edits import computed

# Up to this many totals are written again whole, which is quicker than finding those that change.
_FEW_GROUPS = 20_000


def column_of(index: int) -> str:
    return f"totals{index}"


class Memory:
    """The memory through one batch. It is to have the totals of the aggregates `kept`, which `rows` then reads."""

    def __init__(self, context: Context, table: KeyedQuery, batch: Batch, rows: Rows, kept: Sequence[int]) -> None:
        self._context, self._table, self._batch, self._rows, self._kept = context, table, batch, rows, kept
        self._state = batch.side(MEMORY)
        self._groups: dict[int, Groups | Chosen] = {}
        self._found: list[DataFrame] = []
        self._has_same_parts = self.is_merged_by_key = False

    @property
    def number_of_groups(self) -> int:
        return self._state.rows if self._state else 0

    def compute(self) -> None:
        """Makes all totals from the inputs' new rows."""
        for index in self._kept:
            self._add(index, partial(self._computed, index, True))

    def follow(self, changes: Changes, stored: Collection[int], only_inserts: bool) -> None:
        """Merges the changes into the totals that are `stored`. Any others are first made from the old rows."""
        self._has_same_parts = bool(self._kept) and set(stored) == set(self._kept)
        self.is_merged_by_key = self._has_same_parts and self.number_of_groups > _FEW_GROUPS
        for index in self._kept:
            form = self._table.remembered[index]
            read = partial(self._stored, index) if index in stored else partial(self._computed, index, False)
            below = form.sums.select.in_core if isinstance(form, Totals) else [form.node]
            source = changes if any(map(changes.reach, below)) else None
            find = partial(self._find, index) if self.is_merged_by_key else None
            self._add(index, read, source, only_inserts, find if source else None)

    def write(self) -> None:
        moved = {index: groups for index, groups in self._groups.items() if groups.source}
        if self._has_same_parts and not moved:
            return
        if self.is_merged_by_key:
            added = [self._as_rows(index, groups.merged) for index, groups in moved.items()]
            edits = union([*added, *(rows.select(FILE, POSITION) for rows in self._found)])
            part = computed({MEMORY: edits}, self._context.limits.fetched_rows)[MEMORY]
            if part.number_added or part.positions:
                self._batch.edit_side(MEMORY, part.added, part.positions)
        elif self._groups:
            rows = union(self._as_rows(index, groups.after) for index, groups in self._groups.items())
            self._batch.replace_side(MEMORY, self._batch.fetched(rows), Writers.AS_COMPUTED)
        elif self._state and self._state.size:
            self._batch.replace_side(MEMORY, self._context.spark.empty(self._state.iceberg), Writers.ONE)

    def _add(self, index: int, *fields: Any) -> None:
        form = self._table.remembered[index]
        state = Groups(form, self._rows, *fields) if isinstance(form, Totals) else Chosen(form, self._rows, *fields)
        self._groups[index] = self._rows.stored[form.identity] = state

    def _computed(self, index: int, is_new: bool) -> DataFrame:
        # Spark may fail on what it infers of a union's rows, if a checkpoint stands right below it.
        return sealed(self._table.remembered[index].computed(self._rows, is_new).localCheckpoint())

    def _stored(self, index: int) -> DataFrame:
        assert self._state is not None
        rows = self._context.spark.at(self._state.iceberg, self._state.head_id)
        return self._totals_in(index, coalesced(rows, self._state.size))

    def _find(self, index: int, hashes: KeySet) -> DataFrame:
        assert self._state is not None
        rows = rows_of_keys(self._context, self._state, hashes, located=True, columns=[column_of(index), HASH])
        self._found.append(own := rows.where(f"{column_of(index)} IS NOT NULL"))
        return self._totals_in(index, own)

    def _totals_in(self, index: int, rows: DataFrame) -> DataFrame:
        return self._table.remembered[index].stored(rows.select(f"{column_of(index)}.*"))

    def _as_rows(self, index: int, groups: DataFrame) -> DataFrame:
        totals = self._table.remembered[index]
        hashed = totals.with_hash(totals.typed(groups))
        return hashed.selectExpr(f"struct(* EXCEPT ({HASH})) AS {column_of(index)}", HASH)
