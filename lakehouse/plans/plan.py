"""Chooses how to keep a query's rows, for a table without partitions."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from lakehouse.plans.binding.tree import build_tree
from lakehouse.plans.nodes import Node, Scan
from lakehouse.plans.select import Select
from lakehouse.plans.sums import Sums, sums_of
from lakehouse.plans.top import Top, top_of
from lakehouse.sql.columns import Columns
from lakehouse.sql.parsing import Parsed, Unproven
from lakehouse.sql.sessions import require_unfiltered_sessions

VERSION = 1
"""Part of each query's shape. Raise it if a change to the planner gives stored totals or keys another meaning."""

MAX_KEY_COLUMNS = 3


class Method(Enum):
    CHANGES = auto()
    """Derives the rows that came and went, and applies those."""

    KEYS = auto()
    """Derives the keys of those rows, and computes them again."""

    SUMS = auto()
    TOP = auto()
    WHOLE = auto()


@dataclass(frozen=True)
class Plan:
    root: Node | None
    """None if the query is not understood."""

    method: Method
    obstacles: Mapping[str, str] = field(default_factory=dict)
    """For each input whose change makes it compute everything, the construct that is the cause."""

    key: Sequence[int] = ()
    """The columns by which stored rows are found. With any method, it can compute the rows of some keys again."""

    sums: Sequence[Sums] = ()
    """The aggregates whose totals are stored. The rest of the query reads only those."""

    inner: Sequence[Sums] = ()
    """The other aggregates whose totals may be stored, so that a change does not compute a large group again."""

    top: Top | None = None
    is_final: bool = True
    """False if knowing all the inputs' columns might remove an obstacle."""

    @property
    def needs_memory(self) -> bool:
        return any(sums.select is not self.root or not sums.is_in_result for sums in self.sums)

    def obstacle(self, changed: Collection[str], stored: Collection[int]) -> str | None:
        """Why changes in these inputs compute everything anew, given the SELECTs, by id, whose totals are `stored`.

        An input that is read only through such totals is no obstacle, since everything is then computed from those.
        """
        read = _read_beside(self.root, stored) if self.root and not self.sums else changed
        return next((cause for name, cause in self.obstacles.items() if name in changed and name in read), None)


def plan_query(parsed: Parsed, inputs: Mapping[str, Columns]) -> Plan:
    is_open = any(columns.is_open for columns in inputs.values())
    try:
        require_unfiltered_sessions(parsed.tree)
        plan = _plan(root := tree_of(parsed, inputs), sorted(inputs))
    except Unproven as construct:
        obstacles = dict.fromkeys(inputs, str(construct))
        return Plan(None, Method.WHOLE, obstacles, is_final=not (is_open and "NATURAL" in parsed.words))
    return replace(plan, is_final=not (plan.obstacles and is_open and _may_improve(root)))


def _may_improve(node: Node) -> bool:
    """Whether a name could not be traced to its table, a star is not written out, or a sum has an unknown type."""
    if isinstance(node, Select) and node.joins.scope.has_guessed:
        return True
    is_vague = not isinstance(node, Scan) and (node.columns.is_open or not all(c.is_exact for c in node.columns.known))
    is_widest = isinstance(node, Select) and any(not window.partition for window in node.windows)
    return (is_vague and not is_widest) or any(map(_may_improve, node.children))


def tree_of(parsed: Parsed, inputs: Mapping[str, Columns]) -> Node:
    try:
        root = build_tree(parsed, inputs)
    except RecursionError:
        raise Unproven("its depth, with each CTE written out") from None
    # A table's rows have no order.
    return replace(root, order=None) if isinstance(root, Select) and not root.limit else root


def _plan(root: Node, inputs: Sequence[str]) -> Plan:
    def obstacles(node: Node) -> dict[str, str]:
        return {name: found for name in inputs if (found := node.obstacle(name))}

    blocked, key = obstacles(root), _key(root)
    top = top_of(root) if isinstance(root, Select) else None
    top = top if top and _is_exact(top.below) else None
    plans = []
    for found in _choices_of_sums(root):
        in_cores = {name: cause for sums in found for name in inputs if (cause := sums.select.core_obstacle(name))}
        # Distinct values take much room, and totals of several aggregates much time, so keys come first if they can.
        if blocked or not (len(found) > 1 or found[0].has_distinct):
            own_key = () if blocked else root.key[:MAX_KEY_COLUMNS]
            own_top = top if found[0].select is root and found[0].is_by_group else None
            plans.append(Plan(root, Method.SUMS, in_cores, own_key, found, top=own_top))
    if top:
        plans.append(Plan(root, Method.TOP, obstacles(top.below), top=top))
    if root.key:
        plans.append(Plan(root, Method.KEYS, blocked, key))
    elif _is_exact(root) or _only_adds_columns(root):
        plans.append(Plan(root, Method.CHANGES, blocked, key))
    elif key:
        plans.append(Plan(root, Method.KEYS, blocked, key))
    else:
        inexact = "a result whose columns all depend on the order of rows. Select its key too"
        plans.append(Plan(root, Method.WHOLE, dict.fromkeys(inputs, inexact) | blocked))
    best = min(plans, key=lambda plan: len(plan.obstacles))
    if len(best.obstacles) == len(inputs):
        best = Plan(root, Method.WHOLE, best.obstacles)
    return replace(best, inner=_inner_sums(root, best.sums))


def _inner_sums(root: Node, outer: Sequence[Sums]) -> list[Sums]:
    above: list[Node] = [sums.select for sums in outer] or [root]
    below = (node for top in above for child in top.children for node in child.walk())
    selects = {id(node.tree): node for node in below if isinstance(node, Select) and node.inputs}
    stored = {id(sums.select.tree) for sums in outer}
    followed = (s for tree, s in selects.items() if tree not in stored and not any(map(s.core_obstacle, s.inputs)))
    return [sums for select in followed if (sums := sums_of(select)) and sums.is_by_group]


def _read_beside(node: Node, stored: Collection[int]) -> frozenset[str]:
    """The inputs that it reads other than through the SELECTs whose syntax has these ids."""
    if isinstance(node, Select) and id(node.tree) in stored:
        return frozenset()
    if isinstance(node, Scan):
        return node.inputs
    return frozenset[str]().union(*(_read_beside(child, stored) for child in node.children))


def _choices_of_sums(node: Node) -> Iterator[list[Sums]]:
    """Sets of aggregates through which alone the query reads its inputs, the highest first."""
    if isinstance(node, Select) and (sums := sums_of(node)):
        yield [sums]
    below = [child for child in node.children if child.inputs]
    if len(below) == 1:
        yield from _choices_of_sums(below[0])
    elif below and all(choices := [next(_choices_of_sums(child), []) for child in below]):
        yield list({id(sums.select.tree): sums for choice in choices for sums in choice}.values())


def _is_exact(node: Node) -> bool:
    """Whether computing it again for old snapshots is sure to give the stored rows."""
    return node.is_repeatable and all(column.is_exact for column in node.columns.known)


def _only_adds_columns(node: Node) -> bool:
    """Whether it is window functions over exact rows. Ties may change their values, but not which rows there are."""
    if not isinstance(node, Select) or node.grouping or node.is_distinct or node.limit:
        return False
    return bool(node.windows) and all(map(_is_exact, node.children))


def _key(root: Node) -> Sequence[int]:
    """The root's own key, or else columns by which rows can be told apart, those that narrow what is read first."""
    if root.key:
        return root.key[:MAX_KEY_COLUMNS]
    columns = root.columns
    usable = [index for index, column in enumerate(columns.known) if column.can_be_key and columns.can_name(index)]
    if isinstance(root, Select):
        narrowing = [i for i in usable if (term := root.term_below(i)) and root.core.narrowed_by(term)]
        usable = narrowing or usable * (_is_exact(root) or root.is_by_row or _only_adds_columns(root))
    return usable[:2]
