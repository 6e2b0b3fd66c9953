"""The scope of `by_row` and `by_key`: each row depends on one input row or one key alone, which is its owner."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from lakehouse.contracts.proof import FULL, INNER, Scope
from lakehouse.contracts.terms import PICKING, Comparison, Term

# An outer join, and a side of it that may be missing from a row.
Side = tuple[object, bool]


class Carried(NamedTuple):
    """A value is the owner's column `label`, in the rows that have all these sides. In the others it is null."""

    label: str
    sides: tuple[Side, ...] = ()


@dataclass(frozen=True)
class Owners(Scope):
    telling: Sequence[Collection[str]]
    """Each is a set of labels whose values together tell the owner."""

    held: Mapping[Term, frozenset[Carried]]

    def labels(self, term: Term) -> set[str]:
        """The owner's columns that the term equals in every row."""
        held = self._held(term)
        return {label for label, _ in held if _covers([sides for other, sides in held if other == label])}

    def grouped(self, keys: Sequence[Term]) -> Self | None:
        return self if self._tell({label for key in keys for label in self.labels(key)}) else None

    def joined(self, other: Self, on: Sequence[Comparison], how: str) -> Self | None:
        equal: set[str] = set()
        for symbol, one, two in on:
            for mine, theirs in ((one, two), (two, one)):
                if symbol == "=":  # A null matches nothing, so it may stand for a missing side.
                    equal |= {label for label, _ in self._held(mine)} & {label for label, _ in other._held(theirs)}
                elif symbol == "<=>":
                    equal |= self.labels(mine) & other.labels(theirs)
        if not self._tell(equal):
            return None
        join = object()
        left = self._within((join, False)) if how == FULL else self.held
        return replace(self, held={**left, **(other.held if how == INNER else other._within((join, True)))})

    def meeting(self, on: Sequence[Comparison]) -> Self:
        held = dict(self.held)
        for symbol, one, two in on:
            for known, term in ((one, two), (two, one)):
                if symbol != "<=" and term.has_column and (labels := self.labels(known)):
                    held[term] = self._held(term) | set(map(Carried, labels))
        return replace(self, held=held)

    @classmethod
    def stacked(cls, parts: Sequence[tuple[Self, Sequence[Term]]], columns: Sequence[Term]) -> Self:
        shared = (set.intersection(*(scope.labels(terms[i]) for scope, terms in parts)) for i in range(len(columns)))
        held = {term: frozenset(map(Carried, labels)) for term, labels in zip(columns, shared, strict=True) if labels}
        return replace(parts[0][0], held=held)

    def _tell(self, labels: set[str]) -> bool:
        return any(each and labels.issuperset(each) for each in self.telling)

    def _held(self, term: Term) -> frozenset[Carried]:
        if term in self.held:
            return self.held[term]
        if term.name in PICKING:  # The rows of a group have one owner, but each may lack other sides.
            return frozenset(map(Carried, self.labels(term.arguments[0])))
        if term.name in ("coalesce", "nvl", "ifnull"):
            found = list(map(self._held, term.arguments))
            shared = set.intersection(*({label for label, _ in each} for each in found))
            return frozenset(held for each in found for held in each if held.label in shared)
        return frozenset()

    def _within(self, side: Side) -> dict[Term, frozenset[Carried]]:
        return {term: frozenset(Carried(h.label, (side, *h.sides)) for h in held) for term, held in self.held.items()}


def _covers(ways: Sequence[tuple[Side, ...]]) -> bool:
    """Whether each row has all the sides of one of the ways. A row of a full join has one side or the other."""
    if () in ways:
        return True
    return any(
        all(_covers([way[1:] for way in ways if way[0] == (join, side)]) for side in (False, True))
        for join in {way[0][0] for way in ways}
    )
