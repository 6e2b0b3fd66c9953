"""UNION, INTERSECT and EXCEPT. All but UNION ALL compare whole rows, so any of their columns is a key."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from lakehouse.caching import cached_property
from lakehouse.plans.nodes import Node
from lakehouse.sql.columns import Column, Columns, are_alike, is_exact_number

UNION_ALL = "UNION ALL"


@dataclass(frozen=True, eq=False, kw_only=True)
class SetOperation(Node):
    operator: str
    branches: Sequence[Node]

    @property
    def children(self) -> Sequence[Node]:
        return self.branches

    @property
    def is_linear(self) -> bool:
        return self.operator == UNION_ALL and super().is_linear

    @cached_property
    def key(self) -> Sequence[int]:
        usable = [i for i, column in enumerate(self.columns.known) if column.is_exact and self.columns.can_name(i)]
        if self.operator != UNION_ALL:
            return usable
        return [] if self.columns.is_open else [i for i in usable if any(i in branch.key for branch in self.branches)]

    def has_alike_types(self, columns: Iterable[int]) -> bool:
        """Whether these columns have the same values in the whole as in each branch."""
        if self.columns.is_open:
            return False
        types = ([branch.columns.known[index].type for branch in self.branches] for index in columns)
        return all(are_alike(first, other) for first, *others in types for other in others)

    @property
    def obstacles(self) -> Mapping[str, str]:
        if self.operator == UNION_ALL or self.key:
            return {}
        return dict.fromkeys(self.inputs, f"{self.operator}, none of whose columns is known to be exact")


def build_set(operator: str, branches: Sequence[Node]) -> SetOperation:
    first, widths = branches[0].columns, {len(branch.columns.known) for branch in branches}
    if len(widths) > 1 or any(branch.columns.is_open for branch in branches):
        is_exact = all(column.is_exact for branch in branches for column in branch.columns.known)
        columns = Columns([Column(column.name, None, is_exact) for column in first.known])
    else:
        stacks = zip(*(branch.columns.known for branch in branches), strict=True)
        columns = Columns([_common(stack) for stack in stacks], is_open=False)
    return SetOperation(columns=columns, operator=operator, branches=branches)


def _common(stack: Sequence[Column]) -> Column:
    types = {column.type for column in stack}
    type_ = stack[0].type if len(types) == 1 else "exact" if all(map(is_exact_number, types)) else None
    return Column(stack[0].name, type_, all(column.is_exact for column in stack))
