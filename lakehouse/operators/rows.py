"""Computes a node's rows before or after a change, and reads little if only some of them are wanted."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from sqlglot import exp

from lakehouse.declaring.table import Frames
from lakehouse.plans.binding.scope import Term
from lakehouse.plans.core import Link
from lakehouse.plans.nodes import Constant, Node, Scan
from lakehouse.plans.select import Select
from lakehouse.plans.sets import SetOperation
from lakehouse.spark.columns import SIGN, quote
from lakehouse.spark.evaluation import sealed
from lakehouse.spark.keys.sets import LookUp, in_both
from lakehouse.spark.keys.values import Values, gather, keys_among
from lakehouse.spark.sql import run_sql

Wanted = Sequence[tuple[Term, Values]]
"""The values that each of some terms must have."""


_MUCH_SMALLER = 20


class TooSlow(Exception):
    """Deriving the changes has taken so long that it is better to compute everything."""


@dataclass
class Rows:
    session: SparkSession
    old: Frames
    new: Frames
    sizes: Mapping[str, int]
    """The size of each input, in bytes or else all in rows."""

    large: int
    """An input that is larger than this is worth a Spark job to narrow it."""

    rows_with: Callable[[str, bool], LookUp] | None = None
    """How to look up the rows of an input, given whether they are wanted new."""

    starts_from_smallest: bool = False
    """Whether a SELECT of which all rows are wanted narrows its large slots by one that is much smaller."""

    known: dict[int, DataFrame] = field(default_factory=dict)
    """The new rows of some SELECTs, by the id of their syntax, which then need not be computed."""

    deadline: float = math.inf
    """By `time.monotonic`. The work grows with the square of a query's depth, however few rows have changed."""

    _looked_up: set[Node] = field(default_factory=set)
    """The scans whose rows were last looked up, and so are cheap to read again."""

    _gathered: dict[tuple[object, ...], tuple[DataFrame, tuple[DataFrame, list[Values], bool]]] = field(
        default_factory=dict
    )

    def of(self, node: Node, is_new: bool, wanted: Mapping[int, Values] | None = None) -> DataFrame:
        """The rows of `node`, or only those with the `wanted` values in the columns of these indexes."""
        wanted = wanted or {}
        if isinstance(node, Scan):
            if (found := self._look_up(node, is_new, wanted)) is not None:
                return found
            rows = (self.new if is_new else self.old)[node.input]
        elif isinstance(node, Constant):
            rows = self.session.sql(node.sql)
        elif isinstance(node, SetOperation):
            return self._of_set(node, is_new, wanted)
        else:
            assert isinstance(node, Select)
            if (known := self.known.get(id(node.tree))) is not None:
                return having(node, known, wanted)
            below = [(term, values) for index, values in wanted.items() if (term := node.term_below(index))]
            rows = self.where(node, node.sql(), below, is_new)
            wanted = {index: values for index, values in wanted.items() if not node.is_narrowed_exactly(index)}
        return having(node, rows, wanted)

    def where(self, select: Select, sql: str, wanted: Wanted, is_new: bool) -> DataFrame:
        """Runs `sql` over the slots, which it narrows as far as it can to the core's rows with the `wanted` values."""
        by_slot: dict[int, list[tuple[Term, Values]]] = {}
        for term, values in wanted:
            for slot, own in select.core.narrowed_by(term).items():
                by_slot.setdefault(slot, []).append((own, values))
        seeds = {slot: self.of_slot(select, slot, is_new, terms) for slot, terms in by_slot.items()}
        if self.starts_from_smallest and not seeds and (first := self._much_smaller(select)) is not None:
            seeds = {first: self.of_slot(select, first, is_new)}
        return self.run(select, sql, seeds, lambda _: is_new)

    def run(
        self,
        select: Select,
        sql: str,
        seeds: Mapping[int, DataFrame],
        is_new: Callable[[int], bool],
        in_hand: Collection[int] = (),
    ) -> DataFrame:
        """Runs `sql` with `seeds` for some slots. Of the others it reads the rows that can meet those."""
        if time.monotonic() > self.deadline:
            raise TooSlow
        frames = self.narrowed(select, seeds, is_new, in_hand, only_for=range(len(select.children)))
        rows = run_sql(self.session, sql, {f"_s{slot}": frame for slot, frame in frames.items()})
        return sealed(rows) if any(item.find(exp.Query) for item in select.tree.expressions) else rows

    def narrowed(
        self,
        select: Select,
        seeds: Mapping[int, DataFrame],
        is_new: Callable[[int], bool],
        in_hand: Collection[int],
        only_for: Collection[int],
    ) -> dict[int, DataFrame]:
        """The frames of some slots, narrowed along the links from the seeds. Seeds `in_hand` are cheap to reread."""
        frames, waiting = dict(seeds), list(seeds)
        for source in waiting:
            targets = [s for s in select.core.after(source) if self._is_worth_narrowing(select, s, frames, only_for)]
            if not (links := [link for slot in targets for link in select.core.between(source, slot)]):
                continue
            frames[source], found, are_few = self._values_in(select, source, frames[source], links, source in in_hand)
            if not are_few and all(values.listed is None for values in found):
                continue
            if are_few and source in select.core.linear and len(select.core.linear) > 1:
                frames[source] = frames[source].hint("broadcast")
            for slot in targets:
                pairs = [(link, values) for link, values in zip(links, found, strict=True) if link.to == slot]
                if wanted := [(link.there, met) for link, values in pairs if (met := meeting(link, values))]:
                    frames[slot] = self.of_slot(select, slot, is_new(slot), wanted)
                    waiting.append(slot)
        return {slot: frames[slot] if slot in frames else self.of_slot(select, slot, is_new(slot)) for slot in only_for}

    def of_slot(self, select: Select, index: int, is_new: bool, wanted: Wanted = ()) -> DataFrame:
        slot = select.core.slots[index]
        columns = {term.column: values for term, values in wanted if term.column is not None}
        rows = renamed(select, index, self.of(slot.node, is_new, columns))
        if not (others := [(term, values) for term, values in wanted if term.column is None]):
            return rows
        names = [f"_wanted{number}" for number in range(len(others))]
        rows = rows.alias(slot.alias).selectExpr(
            "*", *(f"{t.sql} AS {n}" for (t, _), n in zip(others, names, strict=True))
        )
        return (
            keys_among({n: values for (_, values), n in zip(others, names, strict=True)}, rows)
            .select(rows)
            .drop(*names)
        )

    def counting(self, select: Select, slot: int, rows: DataFrame) -> DataFrame:
        """Leaves out the rows of a slot that the SELECT's conditions on that slot alone rule out."""
        tests = " AND ".join(f"({term.sql})" for term in select.core.filters.get(slot, ()))
        return rows.alias(select.core.slots[slot].alias).where(tests) if tests else rows

    def _values_in(
        self, select: Select, slot: int, given: DataFrame, links: Sequence[Link], is_in_hand: bool
    ) -> tuple[DataFrame, list[Values], bool]:
        """The rows of a slot that count, their values for each link, and whether they are few."""
        asked = (select, slot, id(given), *map(id, links))
        if asked not in self._gathered:
            node, rows = select.children[slot], self.counting(select, slot, given)
            if not is_in_hand and node not in self._looked_up and self._size(node) > self.large:
                rows = rows.localCheckpoint()
            found, are_few = gather(projected(select, slot, rows, [link.here for link in links]))
            self._gathered[asked] = given, (rows, found, are_few)  # While `given` is kept, no other frame has its id.
        return self._gathered[asked][1]

    def _look_up(self, scan: Scan, is_new: bool, wanted: Mapping[int, Values]) -> DataFrame | None:
        self._looked_up.discard(scan)
        if not (wanted and self.rows_with):
            return None
        pairs = ((scan.columns.known[index], values) for index, values in wanted.items())
        keys = reduce(in_both, (values.keys(column.name or "", column.type or "") for column, values in pairs))
        if (found := keys.look_up(self.rows_with(scan.input, is_new))) is not None:
            self._looked_up.add(scan)
        return found

    def _of_set(self, node: SetOperation, is_new: bool, wanted: Mapping[int, Values]) -> DataFrame:
        are_alike = node.has_alike_types(wanted)
        branches = [self.of(branch, is_new, wanted if are_alike else None) for branch in node.branches]
        if wanted and not are_alike:  # Each branch is filtered in the types of the whole.
            whole = stacked(branches).limit(0)
            branches = [having(node, whole.union(branch), wanted) for branch in branches]
        sql = f" {node.operator} ".join(f"SELECT * FROM _s{index}" for index in range(len(branches)))
        return run_sql(self.session, sql, {f"_s{index}": rows for index, rows in enumerate(branches)})

    def _is_worth_narrowing(self, select: Select, slot: int, done: Collection[int], needed: Collection[int]) -> bool:
        """Whether the slot is large and `needed`, or leads to such a one that nothing else narrows."""
        beside = {other for source in done for other in select.core.after(source)}
        reached = [] if slot in done else [slot]
        for source in reached:
            reached += (other for other in select.core.after(source) if other not in (*reached, *done, *beside))
        return any(self._size(select.children[other]) > self.large for other in reached if other in needed)

    def _much_smaller(self, select: Select) -> int | None:
        sizes = {slot: self._size(child) for slot, child in enumerate(select.children)}
        slot = min(select.core.linear, key=sizes.__getitem__, default=None)
        return slot if slot is not None and is_worth_narrowing(sizes[slot], max(sizes.values()), self.large) else None

    def _size(self, node: Node) -> int:
        return sum(self.sizes[name] for name in node.inputs)


def is_worth_narrowing(by: int, size: int, large: int) -> bool:
    """Whether to find, in an input of this `size`, only the rows that meet those of a smaller one."""
    return size > large and size >= by * _MUCH_SMALLER


def meeting(link: Link, values: Values) -> Values | None:
    """The values, on one side of a link, of the rows that can meet those on the other. None if any row can."""
    if link.nulls == "unknown":
        return None if values.has_null else values.with_null(True)
    return values if link.nulls == "equal" else values.with_null(False)


def having(node: Node, rows: DataFrame, wanted: Mapping[int, Values]) -> DataFrame:
    named = {node.columns.named(index, rows.columns): values for index, values in wanted.items()}
    return keys_among(named, rows).select(rows) if named else rows


def projected(select: Select, slot: int, rows: DataFrame, terms: Sequence[Term]) -> DataFrame:
    # A column whose name Spark made up is known by its position.
    texts = (quote(rows.columns[t.column]) if t.column is not None and not t.value.name else t.sql for t in terms)
    listed = (f"{text} AS _{number}" for number, text in enumerate(texts))
    return rows.alias(select.core.slots[slot].alias).selectExpr(*listed)


def renamed(select: Select, slot: int, rows: DataFrame) -> DataFrame:
    names = select.core.slots[slot].names
    return rows.toDF(*names, *[SIGN] * (SIGN in rows.columns)) if names else rows


def stacked(frames: Sequence[DataFrame]) -> DataFrame:
    """Unions frames by position."""
    half = len(frames) // 2  # A long chain of unions would nest too deeply for Spark Connect.
    return stacked(frames[:half]).union(stacked(frames[half:])) if half else frames[0]
