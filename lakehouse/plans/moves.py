"""Orders the changed slots of a core into moves, and finds for each the rows that it can affect."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from lakehouse.plans.binding.scope import Term
from lakehouse.plans.core import Core, Link
from lakehouse.plans.select import Select
from lakehouse.sql.columns import are_alike


class Hop(NamedTuple):
    """Goes back along `links` to the rows of `slot` that meet the values at hand."""

    links: Sequence[Link]
    slot: int
    terms: Sequence[Term]
    """The values of those rows to go on with. If there are none, those rows are the anchor."""


@dataclass(frozen=True)
class Move:
    """Slots that go from old to new together.

    The changed rows of linear slots are simply run through the core. Any other's lead to some rows of a linear slot, or
    to some keys of a FULL JOIN: the anchor. The core is computed for those before and after the move.
    """

    slots: Mapping[int, Sequence[Term]]
    """Each slot, with the terms whose values in its changed rows the first hop starts from."""

    hops: Sequence[Hop] = field(default=())

    @property
    def needs_anchor(self) -> bool:
        return any(self.slots.values())


def moves(select: Select, changed_inputs: Collection[str]) -> list[Move]:
    core, found = select.core, []
    waiting = [slot for slot, child in enumerate(select.children) if not child.inputs.isdisjoint(changed_inputs)]
    while waiting:
        slot = next((slot for slot in waiting if slot not in core.linear), waiting[0])
        found.append(
            move := Move(dict.fromkeys([slot] if core.is_natural else waiting, ()))
            if slot in core.linear
            else _anchored(core, slot, waiting)
        )
        waiting = [slot for slot in waiting if slot not in move.slots]
    return found


def _anchored(core: Core, slot: int, waiting: Sequence[int]) -> Move:
    if slot in core.shared:
        return Move({member: [key] for member, key in core.shared.items() if member in waiting})
    route = core.route(slot)
    assert route is not None
    steps = [core.between(source, to) for to, source in pairwise(route)]
    onward = [
        *([link.there for link in links] for links in steps[1:]),
        [core.shared[route[-1]]] if route[-1] in core.shared else [],
    ]
    hops = [Hop(links, links[0].source, terms) for links, terms in zip(steps, onward, strict=True)]
    slots = {slot: [link.there for link in steps[0]]}
    if len(route) == 2 and route[1] in core.linear and all(link.nulls == "unequal" for link in steps[0]):
        # Other slots that meet the anchor on the same terms come along, which saves computing the core for each.
        for other in waiting:
            theirs = {
                link.here.identity: link.there for link in core.between(route[1], other) if link.nulls == "unequal"
            }
            terms = [theirs.get(link.here.identity) for link in steps[0]]
            if all(
                own and are_alike(own.value.type, term.value.type) for own, term in zip(terms, slots[slot], strict=True)
            ):
                slots[other] = [term for term in terms if term]
    return Move(slots, hops)
