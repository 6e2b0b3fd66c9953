"""What the join of a SELECT gains and loses. Its slots move from old to new in turn, and the moves' changes add up."""

from collections.abc import Callable, Sequence, Set
from itertools import pairwise

from pyspark.sql import DataFrame

from lakehouse.column_names import SIGN, quote
from lakehouse.operators.changes import Changes, TooWide, by_position
from lakehouse.operators.join_rows import Join, Terms, meeting
from lakehouse.operators.rows import stacked
from lakehouse.plans.binding.scope import Term
from lakehouse.plans.core import Link
from lakehouse.plans.moves import Move, moves
from lakehouse.plans.nodes import Scan
from lakehouse.plans.select import Select
from lakehouse.spark.comparing.difference import copies, netted, with_sign
from lakehouse.spark.evaluation import sealed
from lakehouse.spark.keys.values import Values, gather
from lakehouse.spark.sql import run_sql
from lakehouse.sql.columns import are_alike

_CARRIED, _TURN = "_lakehouse_carried", "_lakehouse_turn"

Text = Callable[[str, str], str]
"""Gives the text of a select list over a core, with one more entry at its end and one more condition."""


class JoinChanges:
    def __init__(self, select: Select, changes: Changes) -> None:
        self._select, self._core, self._changes = select, select.core, changes
        self._join, own = Join(select, changes.rows), set(range(len(select.children))) - select.late
        self._changed = [slot for slot in sorted(own) if changes.alter(select, slot)]
        self._is_whole = any(select.is_one_value(slot) or not select.core.is_tied(slot) for slot in self._changed)
        self._moves = [] if self._is_whole else moves(select, self._changed)

    def signed(self, sql: Text) -> DataFrame:
        """The signed rows of a select list over the core."""
        rows = self._moved(sql)
        if not (self._select.has_linear_core and (self._is_whole or any(move.hops for move in self._moves))):
            return rows
        # What appends do to a linear join is taken for appends too, so the rows that stayed must cancel.
        return copies(netted(by_position(rows))).toDF(*rows.columns)

    def touched(self, terms: Sequence[Term]) -> DataFrame:
        """The values of some terms in all the rows of the core that change, and maybe others."""
        changed, equal = self._changed, [self._core.equal_to(term) for term in terms]

        def has_terms(slot: int) -> bool:
            pairs = ((term, others.get(slot)) for term, others in zip(terms, equal, strict=True))
            if (route := self._core.route(slot) or [])[1:] and len(self._core.between(route[1], slot)) > len(terms):
                return False  # Its other links may rule most of its rows out.
            return all(own and (own is term or are_alike(own.value.type, term.value.type)) for term, own in pairs)

        if self._moves and not self._select.has_linear_core and all(map(has_terms, changed)):
            return stacked([self._touched_in_slot(slot, [each[slot] for each in equal]) for slot in changed])
        listed = ", ".join(f"{term.sql} AS _{number}" for number, term in enumerate(terms))
        return self._moved(lambda added, test: f"SELECT {listed}, {added} {self._core.sql(test)}").drop(SIGN)

    def _moved(self, sql: Text) -> DataFrame:
        moved, parts = set[int](), list[DataFrame]()
        if self._is_whole:
            self._changes.require_little_read(self._select.children)
            parts = [self._join.where(sql(f"{sign} AS {_CARRIED}", ""), [], sign > 0) for sign in (-1, 1)]
        elif not self._moves:
            parts = [self._join.where(sql(f"1 AS {_CARRIED}", ""), [], True).limit(0)]
        for move in self._moves:
            if move.guarded_by is not None:
                parts += self._around_guards(move.slots[0], move.guarded_by, sql, moved)
            elif move.hops:
                parts += self._around_anchor(move, sql, moved)
            else:
                parts.append(self._through_core(move.slots, sql, moved))
            moved = moved | set(move.slots)
        return stacked(parts).withColumnRenamed(_CARRIED, SIGN)

    def _through_core(self, slots: Sequence[int], sql: Text, new: Set[int]) -> DataFrame:
        """Runs linear slots' changes through the core: each one's with the earlier slots new and the later ones old.

        The rows of these turns are numbered and run together, so that the other slots are read only once.
        """
        aliases = [quote(self._core.slots[slot].alias) for slot in slots]
        turns: dict[int, list[DataFrame]] = {slot: [] for slot in slots}
        for turn, slot in enumerate(slots):
            is_new = {*new, *slots[:turn]}.__contains__
            in_hand = [slot] if isinstance(self._select.children[slot], Scan) else []
            frames = self._join.narrowed({slot: self._of_slot(slot)}, is_new, in_hand, only_for=slots)
            if len(slots) == 1:
                text = sql(f"{aliases[0]}.{SIGN} AS {_CARRIED}", "")
                return self._join.run(text, frames, is_new, in_hand).drop(SIGN)
            for each in slots:
                signed = frames[each] if each == slot else with_sign(frames[each], 1)
                turns[each].append(signed.selectExpr("*", f"{turn} AS {_TURN}"))
        sign = " * ".join(f"{alias}.{SIGN}" for alias in aliases)
        same_turn = " AND ".join(f"{one}.{_TURN} = {other}.{_TURN}" for one, other in pairwise(aliases))
        seeds = {slot: stacked(frames) for slot, frames in turns.items()}
        return self._join.run(sql(f"{sign} AS {_CARRIED}", same_turn), seeds, new.__contains__).drop(SIGN, _TURN)

    def _around_anchor(self, move: Move, sql: Text, before: Set[int]) -> list[DataFrame]:
        """Computes the core for the rows of the anchor that the move may affect, before it and after it."""
        affected, seeds, parts = self._affected(move, before), dict[int, DataFrame](), []
        for sign, new in ((-1, before), (1, {*before, *move.slots})):
            for slot, choices in affected.items():
                if slot not in seeds or slot in move.slots:  # An anchor that does not move is derived once.
                    seeds[slot] = self._join.with_any(slot, slot in new, choices)
            parts.append(self._join.run(sql(f"{sign} AS {_CARRIED}", ""), seeds, new.__contains__))
        return parts

    def _around_guards(self, slot: int, anchor: int, sql: Text, before: Set[int]) -> list[DataFrame]:
        """The same where no equality leads to the anchor. All its rows are tested against the changed ones."""
        guards = (guard for guard in self._core.guards if (guard.source, guard.to) == (anchor, slot))
        tests = " AND ".join(f"({self._select.joins.draft.text(guard.condition)})" for guard in guards)
        outer, inner = (quote(self._core.slots[index].alias) for index in (anchor, slot))
        changed = self._join.counting(slot, self._of_slot(slot)).drop(SIGN)
        text = f"SELECT * FROM _anchor AS {outer} WHERE EXISTS (SELECT 1 FROM _changed AS {inner} WHERE {tests})"
        frames = {"_anchor": self._join.of_slot(anchor, anchor in before), "_changed": changed}
        seeds = {anchor: sealed(run_sql(changed.sparkSession, text, frames).localCheckpoint())}
        turns = ((-1, before), (1, {*before, slot}))
        return [self._join.run(sql(f"{sign} AS {_CARRIED}", ""), seeds, new.__contains__) for sign, new in turns]

    def _affected(self, move: Move, new: Set[int]) -> dict[int, list[Terms]]:
        """Goes back from the changed rows to the anchor. Each hop takes along what the farther ones have found."""
        join, met = self._join, dict[int, list[Terms]]()
        for hop in move.hops:
            parts = [self._touched_in_slot(slot, terms) for slot, terms in hop.slots.items() if slot in move.slots]
            for slot, terms in hop.slots.items():
                for wanted in met.pop(slot, ()):
                    rows = join.counting(slot, join.of_slot(slot, slot in new, wanted))
                    parts.append(join.projected(slot, rows, terms))
            found = gather(stacked(parts))[0]
            if not hop.links:
                return {slot: [[(key, found[0])]] for slot, key in self._core.shared.items()}
            met.setdefault(hop.links[0].source, []).append(_across(hop.links, found))
        ((anchor, choices),) = met.items()
        for wanted in choices:
            self._changes.require_narrow(self._select.children[anchor], (values for _, values in wanted))
        return {anchor: choices}

    def _of_slot(self, slot: int) -> DataFrame:
        return self._join.renamed(slot, self._changes.of(self._select.children[slot]))

    def _touched_in_slot(self, slot: int, terms: Sequence[Term]) -> DataFrame:
        child, columns = self._select.children[slot], [term.column for term in terms if term.column is not None]
        if not child.is_linear and len(set(columns)) == len(terms) and all(map(child.columns.can_name, columns)):
            return self._changes.touched(child, columns)
        return self._join.projected(slot, self._join.counting(slot, self._of_slot(slot)), terms)


def _across(links: Sequence[Link], found: Sequence[Values]) -> Terms:
    wanted = []
    for link, values in zip(links, found, strict=True):
        if (met := meeting(link, values)) is None:
            raise TooWide("a null came or went in the subquery of an IN, which bears on every row")
        wanted.append((link.here, met))
    return wanted
