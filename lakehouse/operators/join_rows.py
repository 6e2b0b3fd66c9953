"""Runs a SELECT over its slots. From the rows of some, it follows the links to those of the others that they meet."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import SIGN, quote
from lakehouse.operators.rows import Rows, TooSlow, stacked
from lakehouse.plans.binding.scope import Term
from lakehouse.plans.core import Link
from lakehouse.plans.select import Select
from lakehouse.spark.evaluation import sealed
from lakehouse.spark.keys.sets import HAS_KEY, KeySet
from lakehouse.spark.keys.values import Values, gather, keys_among
from lakehouse.spark.sql import run_sql
from lakehouse.sql.expressions import misleads_optimizer

Terms = Sequence[tuple[Term, Values]]
"""The values that each of some terms must have."""

_MUCH_SMALLER = 20
_CHOICE = "_lakehouse_choice"


@dataclass(frozen=True)
class Join:
    select: Select
    rows: Rows

    def where(self, sql: str, wanted: Terms, is_new: bool) -> DataFrame:
        """Runs `sql` over the slots, which it narrows as far as it can to the core's rows with the `wanted` values."""
        by_slot: dict[int, list[tuple[Term, Values]]] = {}
        for term, values in wanted:
            for slot, own in self.select.core.narrowed_by(term).items():
                by_slot.setdefault(slot, []).append((own, values))
        seeds = {slot: self.of_slot(slot, is_new, terms) for slot, terms in by_slot.items()}
        if self.rows.is_short and not seeds and (first := self._much_smaller()) is not None:
            seeds = {first: self.of_slot(first, is_new)}
        return self.run(sql, seeds, lambda _: is_new)

    def run(
        self, sql: str, seeds: Mapping[int, DataFrame], is_new: Callable[[int], bool], in_hand: Collection[int] = ()
    ) -> DataFrame:
        """Runs `sql` with `seeds` for some slots. Of the others it reads the rows that can meet those."""
        if time.monotonic() > self.rows.deadline:
            raise TooSlow
        frames = self.narrowed(seeds, is_new, in_hand, only_for=range(len(self.select.children)))
        rows = run_sql(self.rows.session, sql, {f"_s{slot}": frame for slot, frame in frames.items()})
        return sealed(rows) if misleads_optimizer(self.select.tree) else rows

    def narrowed(
        self,
        seeds: Mapping[int, DataFrame],
        is_new: Callable[[int], bool],
        in_hand: Collection[int],
        only_for: Collection[int],
    ) -> dict[int, DataFrame]:
        """The frames of some slots, narrowed along the links from the seeds. Seeds `in_hand` are cheap to reread."""
        core, frames, waiting = self.select.core, dict(seeds), list(seeds)
        for source in waiting:
            targets = [slot for slot in core.after(source) if self._is_worth_narrowing(slot, frames, only_for)]
            if not (links := [link for slot in targets for link in core.between(source, slot)]):
                continue
            frames[source], found, are_few = self._values_in(source, frames[source], links, source in in_hand)
            if not are_few and all(values.listed is None for values in found):
                continue
            if are_few and source in core.linear and len(core.linear) > 1:
                frames[source] = frames[source].hint("broadcast")
            for slot in targets:
                pairs = [(link, values) for link, values in zip(links, found, strict=True) if link.to == slot]
                if wanted := [(link.there, met) for link, values in pairs if (met := meeting(link, values))]:
                    frames[slot] = self.of_slot(slot, is_new(slot), wanted)
                    waiting.append(slot)
        return {slot: frames[slot] if slot in frames else self.of_slot(slot, is_new(slot)) for slot in only_for}

    def of_slot(self, slot: int, is_new: bool, wanted: Terms = ()) -> DataFrame:
        columns = {term.column: values for term, values in wanted if term.column is not None}
        rows = self.renamed(slot, self.rows.of(self.select.children[slot], is_new, columns))
        if not (others := [(term, values) for term, values in wanted if term.column is None]):
            return rows
        return self._by_terms(slot, rows, others, lambda keys, tested: keys.select(tested))

    def with_any(self, slot: int, is_new: bool, choices: Sequence[Terms]) -> DataFrame:
        """The rows of a slot that have the values of any of the `choices`. Each counts for the first that it has."""
        parts = [self.of_slot(slot, is_new, wanted) for wanted in choices]
        if len(parts) == 1:
            return parts[0]
        rows = stacked([part.selectExpr("*", f"{number} AS {_CHOICE}") for number, part in enumerate(parts)])
        for number, wanted in enumerate(choices[:-1]):
            flagged = self._by_terms(slot, rows, wanted, lambda keys, tested: keys.flag(tested))
            rows = flagged.where(~F.col(HAS_KEY) | (F.col(_CHOICE) <= number)).drop(HAS_KEY)
        return rows.drop(_CHOICE)

    def counting(self, slot: int, rows: DataFrame) -> DataFrame:
        """Leaves out the rows of a slot that the SELECT's conditions on that slot alone rule out."""
        tests = " AND ".join(f"({term.sql})" for term in self.select.core.filters.get(slot, ()))
        return self._aliased(slot, rows).where(tests) if tests else rows

    def projected(self, slot: int, rows: DataFrame, terms: Sequence[Term]) -> DataFrame:
        listed = (f"{_text(term, rows)} AS _{number}" for number, term in enumerate(terms))
        return self._aliased(slot, rows).selectExpr(*listed)

    def renamed(self, slot: int, rows: DataFrame) -> DataFrame:
        """Gives a slot's rows the names of an alias such as `t(a, b)`."""
        if not (names := self.select.core.slots[slot].names):
            return rows
        return rows.toDF(*names, SIGN) if SIGN in rows.columns else rows.toDF(*names)

    def _aliased(self, slot: int, rows: DataFrame) -> DataFrame:
        return rows.alias(self.select.core.slots[slot].alias)

    def _by_terms(
        self, slot: int, rows: DataFrame, wanted: Terms, use: Callable[[KeySet, DataFrame], DataFrame]
    ) -> DataFrame:
        """Gives `use` the wanted keys, and the rows with the terms as columns, which it then drops again."""
        named = {f"_wanted{number}": pair for number, pair in enumerate(wanted)}
        listed = (f"{_text(term, rows)} AS {name}" for name, (term, _) in named.items())
        tested = self._aliased(slot, rows).selectExpr("*", *listed)
        return use(keys_among({name: values for name, (_, values) in named.items()}, tested), tested).drop(*named)

    def _values_in(
        self, slot: int, given: DataFrame, links: Sequence[Link], is_in_hand: bool
    ) -> tuple[DataFrame, list[Values], bool]:
        """The rows of a slot that count, their values for each link, and whether they are few."""
        asked, known = (self.select, slot, id(given), *map(id, links)), self.rows.gathered
        if asked not in known:
            node, rows = self.select.children[slot], self.counting(slot, given)
            if not is_in_hand and node not in self.rows.looked_up and self.rows.size(node) > self.rows.large:
                rows = rows.localCheckpoint()
            found, are_few = gather(self.projected(slot, rows, [link.here for link in links]))
            known[asked] = given, (rows, found, are_few)  # While `given` is kept, no other frame has its id.
        return known[asked][1]

    def _is_worth_narrowing(self, slot: int, done: Collection[int], needed: Collection[int]) -> bool:
        """Whether the slot is large and `needed`, or leads to such a one that nothing else narrows."""
        core, children = self.select.core, self.select.children
        beside = {other for source in done for other in core.after(source)}
        reached = [] if slot in done else [slot]
        for source in reached:
            reached += (other for other in core.after(source) if other not in (*reached, *done, *beside))
        return any(self.rows.size(children[other]) > self.rows.large for other in reached if other in needed)

    def _much_smaller(self) -> int | None:
        sizes = [self.rows.size(child) for child in self.select.children]
        slot = min(self.select.core.linear, key=sizes.__getitem__, default=None)
        return slot if slot is not None and is_worth_narrowing(sizes[slot], max(sizes), self.rows.large) else None


def is_worth_narrowing(by: int, size: int, large: int) -> bool:
    """Whether to find, in an input of this `size`, only the rows that meet those of a smaller one."""
    return size > large and size >= by * _MUCH_SMALLER


def meeting(link: Link, values: Values) -> Values | None:
    """The values, on one side of a link, of the rows that can meet those on the other. None if any row can."""
    if link.nulls == "unknown":
        return None if values.has_null else values.with_null(True)
    return values if link.nulls == "equal" else values.with_null(False)


def _text(term: Term, rows: DataFrame) -> str:
    """A column whose name Spark made up is known by its position."""
    return quote(rows.columns[term.column]) if term.column is not None and not term.value.name else term.sql
