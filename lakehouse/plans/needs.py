"""What it takes to follow a node's changes: the state to store, and the inputs for which none would do."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from lakehouse.plans.first import First
from lakehouse.plans.nodes import Node, Scan
from lakehouse.plans.select import Select
from lakehouse.plans.sums import Sums, sums_of

State = Sums | First


class Needs(NamedTuple):
    obstacles: Mapping[str, str]
    """For each input whose change makes it compute everything, the construct that is the cause."""

    stored: Sequence[State]


def needs_of(node: Node) -> Needs:
    if isinstance(node, Select) and (node.late or node.obstacles) and node.inputs and (sums := sums_of(node)):
        below = needs_of_totals(sums)
        return Needs(below.obstacles, [*below.stored, sums])
    below = needs_of_all(node.children)
    if isinstance(node, First):
        return Needs(below.obstacles, [*below.stored, node])
    # What reads only stored state is computed from all of that, before a change and after it.
    if node.obstacles and (state := _standing_in(node.children)) is not None:
        return Needs(below.obstacles, [*below.stored, *state])
    if isinstance(node, Select) and node.running:
        totals = needs_of_all(filter(None, [node.running.totals]))
        return Needs({**below.obstacles, **node.core_obstacles}, [*below.stored, *totals.stored])
    return Needs({**node.obstacles, **below.obstacles}, below.stored)


def needs_of_totals(sums: Sums) -> Needs:
    below = needs_of_all(sums.select.children)
    return Needs({**below.obstacles, **sums.select.core_obstacles}, below.stored)


def needs_of_all(nodes: Iterable[Node]) -> Needs:
    return merged(map(needs_of, nodes))


def merged(parts: Iterable[Needs]) -> Needs:
    obstacles, stored = dict[str, str](), dict[int, State]()
    for part in parts:
        obstacles = {**part.obstacles, **obstacles}
        stored |= {state.identity: state for state in part.stored}
    return Needs(obstacles, list(stored.values()))


def _standing_in(nodes: Iterable[Node]) -> list[State] | None:
    """State through which alone these nodes read their inputs, if there is such."""
    found: list[State] = []
    for node in (node for node in nodes if node.inputs):
        if state := node if isinstance(node, First) else sums_of(node) if isinstance(node, Select) else None:
            found.append(state)
        elif isinstance(node, Scan) or (below := _standing_in(node.children)) is None:
            return None
        else:
            found += below
    return found
