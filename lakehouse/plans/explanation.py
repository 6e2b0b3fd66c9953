"""Puts a plan into words."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lakehouse.planning.clock import DAY, Ticks
from lakehouse.planning.times import show_duration
from lakehouse.plans.called import Proved
from lakehouse.plans.filters import MovingFilter
from lakehouse.plans.first import First
from lakehouse.plans.look_ups import Access, accesses
from lakehouse.plans.nodes import Node
from lakehouse.plans.plan import Method, Plan
from lakehouse.plans.roots import Mode
from lakehouse.plans.select import Select
from lakehouse.plans.sums import Sums
from lakehouse.plans.timing import Timing
from lakehouse.sql.bounds import clock_only_bounds


class Explanation(NamedTuple):
    incremental: bool
    strategy: str
    reason: str
    reads: str
    """What a batch reads."""

    clock: str = ""
    """How often the clock moves and what that reads, if the table reads it."""


def explain_plan(plan: Plan, names: Mapping[str, str]) -> Explanation:
    """`names` gives the table of each input."""
    inner = f" It stores a subquery's totals{_for_each(plan.inner)}, if they sum up many rows." if plan.inner else ""
    if not names:
        return Explanation(True, "constant", "It reads no table.", "Nothing.")
    if plan.root is None or plan.method is Method.WHOLE:
        causes = "; ".join(dict.fromkeys(plan.obstacles.values()))
        return Explanation(
            False,
            "full",
            f"Because of {causes}.",
            f"All of {_listed(names, *names)}. It writes only the rows that differ.{inner}",
        )
    strategy, reason, reads = _incremental(plan, plan.root)
    followed = [name for name in names if name not in plan.obstacles]
    stored = [*plan.sums, *(state for state in plan.required if isinstance(state, Sums))]
    reads += _ways_to_rows(accesses(plan.root, stored), names) + _state(plan) + inner + _wide_changes(plan.root)
    reads = f"The changes of {_listed(names, *followed)}{reads}"
    if not (blocked := [name for name in names if name in plan.obstacles]):
        return Explanation(True, strategy, reason, reads)
    causes = "; ".join(dict.fromkeys(plan.obstacles.values()))
    reason = f"A change in {_listed(names, *blocked)} computes everything, because of {causes}."
    reason += f" Other changes are followed by {strategy}."
    return Explanation(False, "full", reason, reads)


def explain_ticks(ticks: Ticks, plan: Plan | None, conditions: Sequence[str]) -> str:
    """`plan` is that of a query that reads the clock itself, and `conditions` are any others that do."""
    when = "at midnight UTC" if ticks.period == DAY else f"every {show_duration(ticks.period)}"
    when = f"with every batch, and at least {when}" if ticks.with_batches else when
    if plan and plan.reads_fixed_time:
        what = "computes the result from its stored totals" if plan.state_outlasts_ticks else "computes everything"
        return f"It moves {when}. That {what}, and writes only the rows that differ."
    filters = [node for node in plan.root.walk() if isinstance(node, MovingFilter)] if plan and plan.root else []
    tests = [*(node.parsed.shown(node.condition) for node in filters if node.reads_clock), *conditions]
    are_bounds = all(map(clock_only_bounds, conditions)) and (plan is None or plan.clock_only_bounds)
    verb = "reads only" if are_bounds else "scans for"
    return f"It moves {when}. That {verb} the rows that cross {' or '.join(dict.fromkeys(tests))}."


def explain_proved(proved: Proved, names: Mapping[str, str]) -> Explanation:
    followed, obstacles = [*dict.fromkeys([*proved.by_row, *proved.by_key])], proved.obstacles or {}
    causes = "; ".join(dict.fromkeys(obstacles.values()))
    if not followed:
        return Explanation(False, "full", f"Because of {causes}.", f"All of {_listed(names, *names)}.")
    reads = f"The changes of {_listed(names, *followed)}"
    if proved.key:
        strategy, reason = "keys", f"Spark's plan shows that the rows for one {proved.key} depend on no other's."
        reads += f", and the input for their values of {proved.key}"
    else:
        strategy, reason = "rows", "Spark's plan shows that it can be run on the changed rows."
    if not obstacles:
        return Explanation(True, strategy, reason, f"{reads}.")
    reason = f"A change in {_listed(names, *obstacles)} computes everything, because of {causes}."
    return Explanation(False, "full", f"{reason} Other changes are followed by {strategy}.", f"{reads}.")


def explain_timing(timing: Timing, names: Mapping[str, str]) -> Explanation:
    if timing.is_by_row:
        return Explanation(
            True,
            "rows",
            f"Each row is computed alone, and keeps the event time {timing.column}.",
            f"The new rows of {_listed(names, *names)}.",
        )
    when = {
        Mode.APPEND: "Rows are appended as they come.",
        Mode.COMPARE: "Rows are appended as they come, and a partition is repaired if one has to go.",
        Mode.REPLACE: "A window's rows are updated as its input comes.",
        Mode.HOLD: "A row is written once the watermarks have passed all that it can depend on.",
    }[timing.mode]
    spans = []
    for alias, name in names.items():
        reach = timing.time.reach(alias)
        span = f"from {show_duration(reach.before)} before to {show_duration(reach.after)} after"
        spans.append(f"{name} {span if reach.before or reach.after else 'at that time'}")
    reads = "The inputs within that reach of the times that it writes."
    if timing.sums:
        reads = "The new rows, and the stored totals of their windows."
    elif timing.tiled:
        reads = "The totals of each complete hour of an open window, and the rows since."
    if timing.sums or timing.mode in (Mode.APPEND, Mode.HOLD):
        reads += _ways_to_rows(accesses(timing.root, [timing.sums] if timing.sums else []), names)
    return Explanation(
        True, "time", f"Counted from its {timing.column}, a row depends only on {', and '.join(spans)}. {when}", reads
    )


def _incremental(plan: Plan, root: Node) -> tuple[str, str, str]:
    """The strategy, the reason, and what a batch reads beside the changes."""
    if plan.sums:
        reason = f"Its aggregates{_for_each(plan.sums)} can be merged with those of the changed rows."
        if not plan.needs_memory:
            return "sums", reason, ", and the stored rows of their groups."
        if plan.top or (plan.key and plan.sums[0].select is root and plan.sums[0].is_by_group):
            return "sums", reason, ", and the totals of their groups in its memory."
        return "sums", reason, ", and all the totals in its memory, from which the rest of the query is computed."
    if plan.top:
        reason = f"Unless one of them goes, the first {plan.top.count:,} rows are among the stored and the new."
        return "rows", reason, ", and its stored rows. If one of those goes, it reads everything."
    if _is_by_row(root):
        return "rows", "The query can be run on the changed rows.", "."
    if plan.method is Method.KEYS:
        key = ", ".join(root.columns.known[index].name or f"column {index + 1}" for index in plan.key)
        return (
            "keys",
            f"A change leads to some values of {key}, whose rows are computed again.",
            ", and the input for those values.",
        )
    return (
        "keys",
        "A change leads to some keys, whose rows are computed before and after it.",
        ", and the old and new input for those keys.",
    )


def _is_by_row(node: Node) -> bool:
    """Whether it is linear but for its moving filters."""
    if isinstance(node, MovingFilter):
        return _is_by_row(node.child)
    if isinstance(node, Select) and node.is_by_row:
        slots = (index for index, child in enumerate(node.children) if child.inputs and not node.is_one_value(index))
        return all(index in node.core.linear and _is_by_row(node.children[index]) for index in slots)
    return node.is_linear or isinstance(node, First)


def _state(plan: Plan) -> str:
    totals = [state for state in plan.required if isinstance(state, Sums)]
    firsts = dict.fromkeys(state.shown for state in plan.required if isinstance(state, First))
    sentences = f" It stores a subquery's totals{_for_each(totals)}." if totals else ""
    if firsts:
        sentences += f" It stores the first rows under {' and '.join(firsts)}, and looks at all if one of those goes."
    return sentences


def _wide_changes(root: Node) -> str:
    """Says which changes read more than the rows of some keys."""
    sentences = []
    for node in root.walk():
        if isinstance(node, MovingFilter) and node.subqueries:
            sentences.append(
                f" When a value in {node.parsed.shown(node.condition)} moves, it scans for the rows that cross it."
            )
        elif isinstance(node, Select):
            if node.running and all(child.is_linear for child in node.children):
                sentences.append(f" It reads the rows from the first changed {node.running.order.sql} on.")
            for index in (
                index for index, child in enumerate(node.children) if child.inputs and index not in node.late
            ):
                if node.is_one_value(index) and not all(child.has_one_row for child in node.children):
                    sentences.append(
                        " When a value changes that bears on all rows, such as a total, it reads all rows."
                    )
                elif node.core.route(index) is None and not node.is_one_value(index) and node.core.is_tied(index):
                    sentences.append(f" For {node.core.constructs[index]}, which has no equality, it scans both sides.")
    return "".join(dict.fromkeys(sentences))


def _for_each(aggregates: Sequence[Sums]) -> str:
    keys = dict.fromkeys(key.sql.replace("`", "") for sums in aggregates for key in sums.keys)
    return f" for each {', '.join(keys)}" if keys else ""


def _ways_to_rows(found: Sequence[Access], names: Mapping[str, str]) -> str:
    sentences = ""
    for verb, is_look_up in (("looks rows up in", True), ("scans", False)):
        if own := [access for access in found if access.is_look_up == is_look_up]:
            sentences += f" It {verb} {_by_table(own, names)}."
    return sentences


def _by_table(found: Sequence[Access], names: Mapping[str, str]) -> str:
    columns: dict[str, list[str]] = {}
    for access in found:
        columns.setdefault(names[access.input], []).append(access.by)
    return "; ".join(f"{table} by {', '.join(dict.fromkeys(by))}" for table, by in columns.items())


def _listed(names: Mapping[str, str], *aliases: str) -> str:
    *first, last = dict.fromkeys(names[alias] for alias in aliases)
    return f"{', '.join(first)} and {last}" if first else last
