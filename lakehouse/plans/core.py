"""The FROM and WHERE of a SELECT: its slots, and what its conditions prove about which rows can meet."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sqlglot import exp

from lakehouse.plans.binding.scope import Scope, Slot, Term


class Link(NamedTuple):
    """A row of the slot `to` counts only where it meets a row of `source` for which these terms are equal."""

    source: int
    to: int
    here: Term
    there: Term
    nulls: Literal["unequal", "equal", "unknown"] = "unequal"
    """With "unknown", as in NOT IN, a null on either side bears on every row of the other."""


class Guard(NamedTuple):
    """A row of the slot `to` counts only where it meets a row of `source` for which the condition holds."""

    source: int
    to: int
    condition: exp.Expr
    scope: Scope


@dataclass
class Core:
    tables: str = ""
    where: str = ""
    slots: list[Slot] = field(default_factory=list)
    """All that the SELECT reads, also in its subqueries."""

    linear: set[int] = field(default_factory=set)
    """The slots of which each row gives its rows by itself: the core of two sets of rows is the sum of their cores."""

    shared: dict[int, Term] = field(default_factory=dict)
    """The key of a FULL JOIN in each of its slots. The core is the sum of its cores for each value of that key."""

    links: list[Link] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)
    filters: dict[int, list[Term]] = field(default_factory=dict)
    """For each slot, conditions without which a row does not count."""

    constructs: dict[int, str] = field(default_factory=dict)
    """The join or subquery that makes a slot other than linear, for messages."""

    is_natural: bool = False
    """Whether it has a NATURAL JOIN, which would match on any column that two slots are given."""

    def sql(self, also: str = "") -> str:
        """Its text over the slots' frames, with one more condition."""
        tests = " AND ".join(f"({test})" for test in (self.where, also) if test)
        return f"{self.tables} WHERE {tests}" if tests else self.tables

    def between(self, source: int, to: int) -> list[Link]:
        links = [link for link in self.links if (link.source, link.to) == (source, to)]
        return [link for link in links if link.nulls != "unknown"] or links[:1]

    def after(self, source: int) -> list[int]:
        return list(dict.fromkeys(link.to for link in self.links if link.source == source))

    def route(self, slot: int, ends: Collection[int] = ()) -> Sequence[int] | None:
        """The shortest chain of links back from `slot` to one of the `ends`, by default a linear or shared one."""
        waiting, seen, ends = deque([[slot]]), {slot}, ends or {*self.linear, *self.shared}
        while waiting:
            if (last := (route := waiting.popleft())[-1]) in ends:
                return route
            before = sorted({link.source for link in self.links if link.to == last} - seen)
            seen.update(before)
            waiting += ([*route, source] for source in before)
        return None

    def guarded_by(self, slot: int) -> int | None:
        """A linear slot with whose rows those of this one must meet some condition in order to count."""
        return next((guard.source for guard in self.guards if guard.to == slot and guard.source in self.linear), None)

    def is_tied(self, slot: int) -> bool:
        """Whether a change in the slot can be traced to some of the core's rows."""
        return self.route(slot) is not None or self.guarded_by(slot) is not None

    def narrowed_by(self, term: Term) -> Mapping[int, Term]:
        """The slots to filter, and on what, so that the core has exactly its rows with some values of `term`."""
        if term.slot in self.linear and term.slot is not None:
            return {term.slot: term}
        is_shared = self.shared and term.one_of == {key.identity for key in self.shared.values()}
        return self.shared if is_shared else {}

    def equal_to(self, term: Term) -> Mapping[int, Term]:
        """For a term that narrows the core, the column of each other slot whose rows count only at the same value."""
        found = dict(self.narrowed_by(term))
        for _ in self.slots:
            for link in self.links:
                here = found.get(link.source)
                if here and here.identity == link.here.identity and link.nulls != "unknown":
                    found.setdefault(link.to, link.there)
        return found
