"""Derives the rows that a node gains and loses from those that its inputs do. Old snapshots are the only state.

A result may have rows that stayed, once with each sign.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from pyspark.sql import DataFrame

from lakehouse.declaring.table import Frames
from lakehouse.operators.rows import Rows, Wanted, having, meeting, projected, renamed, stacked
from lakehouse.plans.binding.scope import Term
from lakehouse.plans.core import Link
from lakehouse.plans.moves import Move, moves
from lakehouse.plans.nodes import Node, Scan
from lakehouse.plans.plan import MAX_KEY_COLUMNS
from lakehouse.plans.select import Select
from lakehouse.plans.sets import UNION_ALL, SetOperation
from lakehouse.spark.columns import SIGN, col, quote
from lakehouse.spark.comparing.difference import with_sign
from lakehouse.spark.keys.values import Values, gather
from lakehouse.sql.columns import are_alike

_CARRIED, _TURN = "_lakehouse_carried", "_lakehouse_turn"

Text = Callable[[str, str], str]
"""Gives the text of a select list over a core, with one more entry at its end and one more condition."""


class TooWide(Exception):
    """The change reaches so many rows that it is quicker to compute them all. The message says why."""


@dataclass
class Changes:
    rows: Rows
    inputs: Frames
    """The signed rows of each input that has changed."""

    counts: Mapping[str, int]
    """The number of rows in each input, as far as it is known."""

    _found: dict[Node, DataFrame] = field(default_factory=dict)

    def reach(self, node: Node) -> bool:
        return not node.inputs.isdisjoint(self.inputs)

    def of(self, node: Node) -> DataFrame:
        """The signed rows of a node that they `reach`."""
        if node not in self._found:
            self._found[node] = self._of(node)
        return self._found[node]

    def touched(self, node: Node, columns: Sequence[int]) -> DataFrame:
        """The values of some columns in all the rows that change, and maybe others. It is cheaper than `of`."""
        if isinstance(node, SetOperation) and node.has_alike_types(columns):
            return stacked([self.touched(branch, columns) for branch in node.branches if self.reach(branch)])
        if isinstance(node, Select) and all(terms := [node.term_below(index) for index in columns]):
            return self._touched_in_core(node, [term for term in terms if term])
        rows = self._of_branches(node) if isinstance(node, SetOperation) else self.of(node)
        return rows.select(*(col(node.columns.named(index, rows.columns)) for index in columns))

    def of_core(self, select: Select, sql: Text) -> DataFrame:
        """The signed rows of a select list over the core.

        The slots move from old to new in turn. What each move changes, with the others held still, adds up.
        """
        moved, parts = set[int](), []
        for move in moves(select, self.inputs.keys()):
            before, moved = moved, moved | move.slots.keys()
            if move.needs_anchor:
                wanted, seeds = self._anchor_rows(select, move, before), dict[int, DataFrame]()
                for sign, new in ((-1, before), (1, moved)):
                    for slot, terms in wanted.items():
                        if slot not in seeds or slot in move.slots:  # An anchor that does not move is derived once.
                            seeds[slot] = self.rows.of_slot(select, slot, slot in new, terms)
                    parts.append(self.rows.run(select, sql(f"{sign} AS {_CARRIED}", ""), seeds, new.__contains__))
            else:
                parts.append(self._through_core(select, list(move.slots), sql, before))
        return stacked(parts).withColumnRenamed(_CARRIED, SIGN)

    def _through_core(self, select: Select, slots: list[int], sql: Text, new: set[int]) -> DataFrame:
        """Runs linear slots' changes through the core: each one's with the earlier slots new and the later ones old.

        The rows of these turns are numbered and run together, so that the other slots are read only once.
        """
        aliases = [quote(select.core.slots[slot].alias) for slot in slots]
        turns: dict[int, list[DataFrame]] = {slot: [] for slot in slots}
        for turn, slot in enumerate(slots):
            changed, is_new = (
                renamed(select, slot, self.of(select.children[slot])),
                (new | {*slots[:turn]}).__contains__,
            )
            in_hand = [slot] * isinstance(select.children[slot], Scan)
            frames = self.rows.narrowed(select, {slot: changed}, is_new, in_hand, only_for=slots)
            if len(slots) == 1:
                return self.rows.run(
                    select, sql(f"{aliases[0]}.{SIGN} AS {_CARRIED}", ""), frames, is_new, in_hand
                ).drop(SIGN)
            for each in slots:
                signed = frames[each] if each == slot else with_sign(frames[each], 1)
                turns[each].append(signed.selectExpr("*", f"{turn} AS {_TURN}"))
        sign = " * ".join(f"{alias}.{SIGN}" for alias in aliases)
        same_turn = " AND ".join(f"{one}.{_TURN} = {other}.{_TURN}" for one, other in pairwise(aliases))
        seeds = {slot: stacked(frames) for slot, frames in turns.items()}
        return self.rows.run(select, sql(f"{sign} AS {_CARRIED}", same_turn), seeds, new.__contains__).drop(SIGN, _TURN)

    def _of(self, node: Node) -> DataFrame:
        if isinstance(node, Scan):
            return self.inputs[node.input]
        if isinstance(node, SetOperation):
            if node.operator == UNION_ALL:
                return self._of_branches(node)
            key = node.key[:MAX_KEY_COLUMNS]
            wanted = dict(zip(key, gather(self.touched(node, key))[0], strict=True))
            return _between(lambda is_new: self.rows.of(node, is_new, wanted))
        assert isinstance(node, Select)
        if node.is_by_row:
            return self.of_core(node, node.sql)
        terms = node.narrowing[:MAX_KEY_COLUMNS]
        found = list(zip(terms, gather(self._touched_in_core(node, terms))[0], strict=True))
        self._require_narrow(node, found)
        shown = {node.outputs[term.identity]: values for term, values in found if term.identity in node.outputs}
        return _between(lambda is_new: having(node, self.rows.where(node, node.sql(), found, is_new), shown))

    def _of_branches(self, node: SetOperation) -> DataFrame:
        # The unchanged branches have a say in the columns' names and types.
        return stacked(
            [
                self.of(branch) if self.reach(branch) else with_sign(self.rows.of(branch, True).limit(0), 1)
                for branch in node.branches
            ]
        )

    def _touched_in_core(self, select: Select, terms: Sequence[Term]) -> DataFrame:
        changed = [slot for slot, child in enumerate(select.children) if self.reach(child)]
        equal = [select.core.equal_to(term) for term in terms]

        def has_terms(slot: int) -> bool:
            pairs = ((term, others.get(slot)) for term, others in zip(terms, equal, strict=True))
            return all(own and (own is term or are_alike(own.value.type, term.value.type)) for term, own in pairs)

        if not select.has_linear_core and all(map(has_terms, changed)):
            return stacked([self._touched_in_slot(select, slot, [each[slot] for each in equal]) for slot in changed])
        listed = ", ".join(f"{term.sql} AS _{number}" for number, term in enumerate(terms))
        return self.of_core(select, lambda added, test: f"SELECT {listed}, {added} {select.core.sql(test)}").drop(SIGN)

    def _touched_in_slot(self, select: Select, slot: int, terms: Sequence[Term]) -> DataFrame:
        child, columns = select.children[slot], [term.column for term in terms if term.column is not None]
        if not child.is_linear and len(set(columns)) == len(terms) and all(map(child.columns.can_name, columns)):
            return self.touched(child, columns)
        return projected(select, slot, self.rows.counting(select, slot, renamed(select, slot, self.of(child))), terms)

    def _anchor_rows(self, select: Select, move: Move, new: set[int]) -> dict[int, Wanted]:
        """For each slot of the anchor, the values of the rows whose results the move may change."""
        found = gather(stacked([self._touched_in_slot(select, slot, terms) for slot, terms in move.slots.items()]))[0]
        for hop in move.hops:
            wanted = list(_across(hop.links, found))
            if not hop.terms:
                self._require_narrow(select.children[hop.slot], wanted)
                return {hop.slot: wanted}
            rows = self.rows.of_slot(select, hop.slot, hop.slot in new, wanted)
            found = gather(projected(select, hop.slot, self.rows.counting(select, hop.slot, rows), hop.terms))[0]
        return {slot: [(term, found[0])] for slot, term in select.core.shared.items()}

    def _require_narrow(self, node: Node, wanted: Wanted) -> None:
        rows = max((self.counts.get(name, 0) for name in node.inputs), default=0)
        if self.rows.large and 1000 < rows < 4 * (count := max(values.count for _, values in wanted)):
            raise TooWide(f"it touches {count:,} keys")


def _across(links: Sequence[Link], found: Sequence[Values]) -> Iterator[tuple[Term, Values]]:
    for link, values in zip(links, found, strict=True):
        if (met := meeting(link, values)) is None:
            raise TooWide("a null came or went in the subquery of an IN, which bears on every row")
        yield link.here, met


def _between(rows: Callable[[bool], DataFrame]) -> DataFrame:
    return with_sign(rows(True), 1).union(with_sign(rows(False), -1))
