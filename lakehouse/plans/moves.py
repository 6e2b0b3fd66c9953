"""Orders the changed slots of a core into moves, and finds for each the rows that it can affect."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from lakehouse.plans.binding.scope import Term
from lakehouse.plans.core import Core, Link
from lakehouse.plans.select import Select
from lakehouse.sql.columns import are_alike

# Each linear slot's turn reads all the others. With more than these, it is cheaper to go back to the first one's rows.
_MAX_TURNS = 4


class Hop(NamedTuple):
    """Goes back from some slots' rows to those that they meet in the source of `links`."""

    slots: dict[int, Sequence[Term]]
    """Each slot, with its term for each link."""

    links: Sequence[Link]
    """The last hop to a FULL JOIN has none. Its terms are that join's key."""


class Move(NamedTuple):
    """Slots that go from old to new together.

    The changed rows of linear slots are simply run through the core. Any other's lead to some rows of a linear slot, or
    to some keys of a FULL JOIN: the anchor. The core is computed for those before and after the move.
    """

    slots: Sequence[int]
    hops: Sequence[Hop] = ()
    """The ways to the anchor, the farthest hop first."""

    guarded_by: int | None = None
    """The anchor of a slot that no equality links. Its rows are found by the other conditions between the two."""


def moves(select: Select, changed: Sequence[int]) -> list[Move]:
    """Each of the `changed` slots must have a route or a guard."""
    core, first = select.core, sorted(select.core.linear)[:1]
    found = [Move([slot], guarded_by=core.guarded_by(slot)) for slot in changed if not core.route(slot)]
    waiting = [slot for slot in changed if core.route(slot)]
    while waiting:
        if others := [slot for slot in waiting if slot not in core.linear]:
            move = _anchored(core, others, waiting)
        elif len(waiting) > _MAX_TURNS and all(core.route(slot, first) for slot in waiting):
            move = _anchored(core, [slot for slot in waiting if slot not in first], waiting, first)
        else:
            move = Move(waiting[:1] if core.is_natural else waiting)
        found.append(move)
        waiting = [slot for slot in waiting if slot not in move.slots]
    return found


def _anchored(core: Core, starts: Sequence[int], waiting: Sequence[int], ends: Collection[int] = ()) -> Move:
    """Moves all the slots that have the first one's anchor, so that the core is computed twice however many they are.

    That is as if the farthest moved first. So the way back always leads through rows that have not moved yet.
    """
    end = _way_back(core, starts[0], ends)[-1]
    anchor = core.shared.keys() if end in core.shared else {end}
    moving = [slot for slot in starts if _way_back(core, slot, ends)[-1] in anchor]
    ways = {slot: _way_back(core, slot, ends) for start in moving for slot in _way_back(core, start, ends)[:-1]}
    hops: list[Hop] = []
    for slot in sorted(ways, key=lambda slot: (-len(ways[slot]), slot)):
        source = ways[slot][1]
        if not any(_joins(core, hop, slot) for hop in hops if hop.links[0].source == source):
            links = core.between(source, slot)
            hops.append(Hop({slot: [link.there for link in links]}, links))
    if end in core.shared:
        return Move(moving, [*hops, Hop({slot: [key] for slot, key in core.shared.items()}, ())])
    last = [hop for hop in hops if hop.links[0].source == end]
    along = [slot for slot in waiting if slot not in moving and any(_joins(core, hop, slot) for hop in last)]
    return Move([*moving, *along], hops)


def _way_back(core: Core, slot: int, ends: Collection[int]) -> list[int]:
    """The slots from this one to its anchor. Two ways that meet go on together."""
    route = core.route(slot, ends)
    assert route is not None
    return [slot, *_way_back(core, route[1], ends)] if len(route) > 1 else [slot]


def _joins(core: Core, hop: Hop, slot: int) -> bool:
    """Adds a slot to a hop, if it meets the same slot on the same terms. Returns whether it does."""
    links = core.between(hop.links[0].source, slot)
    own = {link.here.identity: link.there for link in links if link.nulls == "unequal"}
    terms = []
    for link in hop.links:
        term = own.get(link.here.identity)
        if link.nulls != "unequal" or term is None or not are_alike(term.value.type, link.there.value.type):
            return False
        terms.append(term)
    hop.slots[slot] = terms
    return True
