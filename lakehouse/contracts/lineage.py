"""What a plan's columns are computed from, whatever it does with its rows."""

from collections.abc import Mapping, Sequence
from typing import Self

from lakehouse.contracts.operators import Plan
from lakehouse.contracts.proof import Contract, Scope, prove
from lakehouse.contracts.terms import Comparison, Term


class _Anything(Scope):
    def grouped(self, keys: Sequence[Term]) -> Self:
        return self

    def joined(self, other: Self, on: Sequence[Comparison], how: str) -> Self:
        return self

    def meeting(self, on: Sequence[Comparison]) -> Self:
        return self

    @classmethod
    def stacked(cls, parts: Sequence[tuple[Self, Sequence[Term]]], columns: Sequence[Term]) -> Self:
        return cls()


def lineage(plan: Plan) -> Mapping[str, Term]:
    """The result's columns, by their names in lower case. Raises `Breach` at what no kind of table may do."""
    return prove(plan, Contract(lambda *_: _Anything(), "", "", "")).columns
