"""Chooses how to keep a query's rows, for a table without partitions."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from lakehouse.plans.binding.tree import build_tree
from lakehouse.plans.filters import MovingFilter
from lakehouse.plans.needs import Needs, State, merged, needs_of, needs_of_totals
from lakehouse.plans.nodes import CLOCK, Node, Scan
from lakehouse.plans.select import Select
from lakehouse.plans.sums import Sums, sums_of
from lakehouse.plans.top import Top, top_of
from lakehouse.sql.columns import Columns
from lakehouse.sql.parsing import Parsed, Unproven
from lakehouse.sql.sessions import require_unfiltered_sessions

VERSION = 1
"""Part of each query's shape. Raise it if a change to the planner gives stored totals or keys another meaning."""

MAX_KEY_COLUMNS = 3
_NEED_COLUMNS = {"NATURAL", "PIVOT", "UNPIVOT"}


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

    required: Sequence[State] = ()
    """What else must be stored, for want of a key by which to compute a part of it again."""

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

    @property
    def reads_fixed_time(self) -> bool:
        """Whether the changes cannot be derived when the clock moves, if the query reads it at all."""
        if self.root is None or self.method is Method.WHOLE or CLOCK in self.obstacles:
            return True
        return any(node.reads_fixed_time for node in self.root.walk())

    @property
    def clock_only_bounds(self) -> bool:
        """Whether a tick reads only the rows that cross a bound on a column."""
        filters = (node for node in self.root.walk() if isinstance(node, MovingFilter)) if self.root else ()
        return not self.reads_fixed_time and all(node.bounds for node in filters if node.reads_clock)

    @property
    def state_outlasts_ticks(self) -> bool:
        """Whether it stores something, all of which holds whatever the time that is written into its text."""
        states = [*self.sums, *self.required, *self.inner]
        for state in states:
            if (
                state.select.core_reads_fixed_time
                if isinstance(state, Sums)
                else any(n.reads_fixed_time for n in state.walk())
            ):
                return False
        return bool(self.sums or self.required) and CLOCK not in self.obstacles


def plan_query(parsed: Parsed, inputs: Mapping[str, Columns]) -> Plan:
    is_open = any(columns.is_open for columns in inputs.values())
    try:
        require_unfiltered_sessions(parsed.tree)
        plan = plan_tree(root := tree_of(parsed, inputs), sorted(inputs))
    except Unproven as construct:
        obstacles = dict.fromkeys(inputs, str(construct))
        return Plan(None, Method.WHOLE, obstacles, is_final=not (is_open and _NEED_COLUMNS.intersection(parsed.words)))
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


def plan_tree(root: Node, inputs: Sequence[str]) -> Plan:
    def plan(
        method: Method, needs: Needs, key: Sequence[int] = (), sums: Sequence[Sums] = (), top: Top | None = None
    ) -> Plan:
        required = [state for state in merged([needs]).stored if all(state.identity != s.identity for s in sums)]
        return Plan(root, method, needs.obstacles, key, sums, required, top=top)

    needs, key, plans = needs_of(root), _key(root), []
    top = top_of(root) if isinstance(root, Select) else None
    top = top if top and top.is_shown and top.below.is_exact else None
    for found in _choices_of_sums(root):
        # Distinct values take much room, and totals of several aggregates much time, so keys come first if they can.
        if any(needs) or not (len(found) > 1 or found[0].has_distinct):
            own_key = () if any(needs) else root.key[:MAX_KEY_COLUMNS]
            own_top = top if found[0].select is root and found[0].is_by_group else None
            plans.append(plan(Method.SUMS, merged(map(needs_of_totals, found)), own_key, found, own_top))
    if top:
        plans.append(plan(Method.TOP, needs_of(top.below), top=top))
    if not root.key and (root.is_exact or _only_adds_columns(root)):
        plans.append(plan(Method.CHANGES, needs, key))
    elif key:
        plans.append(plan(Method.KEYS, needs, key))
    else:
        inexact = "a result whose columns all depend on the order of rows. Select its key too"
        plans.append(Plan(root, Method.WHOLE, dict.fromkeys(inputs, inexact) | dict(needs.obstacles)))
    best = min(plans, key=lambda each: len(each.obstacles))
    if best.obstacles.keys() >= set(inputs):
        best = Plan(root, Method.WHOLE, best.obstacles)
    return replace(best, inner=_inner_sums(root, best))


def _inner_sums(root: Node, plan: Plan) -> list[Sums]:
    above: list[Node] = [sums.select for sums in plan.sums] or [root]
    below = (node for top in above for child in top.children for node in child.walk())
    selects = {id(node.tree): node for node in below if isinstance(node, Select) and node.inputs}
    stored = {state.identity for state in (*plan.sums, *plan.required)}
    found = (sums for identity, select in selects.items() if identity not in stored and (sums := sums_of(select)))
    return [sums for sums in found if sums.is_by_group and not needs_of_totals(sums).obstacles]


def _read_beside(node: Node, stored: Collection[int]) -> frozenset[str]:
    """The inputs that it reads other than through the SELECTs whose syntax has these ids."""
    if isinstance(node, Select) and id(node.tree) in stored and (sums := sums_of(node)):
        return frozenset(needs_of_totals(sums).obstacles)
    if isinstance(node, Scan):
        return node.inputs
    return (node.inputs & {CLOCK}).union(*(_read_beside(child, stored) for child in node.children))


def _choices_of_sums(node: Node) -> Iterator[list[Sums]]:
    """Sets of aggregates through which alone the query reads its inputs, the highest first."""
    if isinstance(node, Select) and (sums := sums_of(node)):
        yield [sums]
    below = [child for child in node.children if child.inputs]
    if len(below) == 1:
        yield from _choices_of_sums(below[0])
    elif below and all(choices := [next(_choices_of_sums(child), []) for child in below]):
        yield list({id(sums.select.tree): sums for choice in choices for sums in choice}.values())


def _only_adds_columns(node: Node) -> bool:
    """Whether it is window functions over exact rows. Ties may change their values, but not which rows there are."""
    if not isinstance(node, Select) or node.grouping or node.is_distinct or node.limit:
        return False
    return bool(node.windows) and all(child.is_exact for child in node.children)


def _key(root: Node) -> Sequence[int]:
    """The root's own key, or else columns by which rows can be told apart, those that narrow what is read first."""
    if root.key:
        return root.key[:MAX_KEY_COLUMNS]
    columns = root.columns
    usable = [index for index, column in enumerate(columns.known) if column.can_be_key and columns.can_name(index)]
    if isinstance(root, Select):
        narrowing = [i for i in usable if (term := root.term_below(i)) and root.core.narrowed_by(term)]
        usable = narrowing or usable * (root.is_exact or root.is_by_row or _only_adds_columns(root))
    return usable[:2]
