"""Tells by which stored columns a batch looks rows up, and for which terms it must scan."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lakehouse.plans.binding.scope import Term
from lakehouse.plans.filters import MovingFilter
from lakehouse.plans.first import First
from lakehouse.plans.nodes import CLOCK, Node, Scan
from lakehouse.plans.pivots import Reshape
from lakehouse.plans.select import Select
from lakehouse.plans.sets import SetOperation
from lakehouse.plans.sums import Sums
from lakehouse.sql.columns import WHOLE_NUMBERS

_SIMPLE = (*WHOLE_NUMBERS, "decimal", "string", "date", "timestamp")


class Access(NamedTuple):
    input: str
    by: str
    is_look_up: bool


def accesses(root: Node, stored: Sequence[Sums]) -> list[Access]:
    """The groups of an aggregate whose totals are `stored` are not computed again, so it needs none by its keys."""
    selects = [node for node in root.walk() if isinstance(node, Select)]
    summed = {id(sums.select.tree) for sums in stored}
    found = []
    for select in selects:
        terms = [term for link in select.core.links for term in (link.here, link.there)]
        terms += select.core.shared.values()
        if not select.is_by_row and id(select.tree) not in summed:
            terms += [own for term in select.narrowing for own in select.core.narrowed_by(term).values()]
        found += [access for term in terms for access in _of_term(select, term)]
    return list(dict.fromkeys(found))


def _of_term(select: Select, term: Term) -> Iterator[Access]:
    assert term.slot is not None
    child = select.children[term.slot]
    if term.column is None:
        yield from _scans(child, term.sql.replace("`", ""))
    else:
        yield from _of_column(child, term.column)


def _of_column(node: Node, index: int) -> Iterator[Access]:
    column = node.columns.known[index]
    if isinstance(node, Scan):  # The type of a column that is not built yet is unknown.
        yield Access(node.input, column.name or "", column.type is None or column.type.partition("(")[0] in _SIMPLE)
    elif isinstance(node, MovingFilter):
        yield from _of_column(node.child, index)
    elif isinstance(node, Reshape) and index < len(node.kept):
        yield from _of_column(node.child, node.kept[index])
    elif isinstance(node, First):  # Its rows are stored.
        return
    elif isinstance(node, SetOperation) and node.has_alike_types([index]):
        for branch in node.branches:
            yield from _of_column(branch, index)
    elif isinstance(node, Select) and (term := node.term_below(index)) and (own := node.core.narrowed_by(term)):
        for each in own.values():
            yield from _of_term(node, each)
    else:
        yield from _scans(node, column.name or f"column {index + 1}")


def _scans(node: Node, by: str) -> Iterator[Access]:
    return (Access(name, by, is_look_up=False) for name in sorted(node.inputs - {CLOCK}))
