"""Puts a plan into words."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lakehouse.planning.times import show_duration
from lakehouse.plans.look_ups import Access, accesses
from lakehouse.plans.nodes import Node
from lakehouse.plans.plan import Method, Plan
from lakehouse.plans.roots import Mode
from lakehouse.plans.sums import Sums
from lakehouse.plans.timing import Timing


class Explanation(NamedTuple):
    incremental: bool
    strategy: str
    reason: str
    reads: str
    """What a batch reads."""


def explain_plan(plan: Plan, names: Mapping[str, str]) -> Explanation:
    """`names` gives the table of each input."""
    inner = f" It stores a subquery's totals{_for_each(plan.inner)}, if they sum up many rows." if plan.inner else ""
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
    reads += _ways_to_rows(accesses(plan.root, plan.sums), names) + inner
    reads = f"The changes of {_listed(names, *followed)}{reads}"
    if not plan.obstacles:
        return Explanation(True, strategy, reason, reads)
    causes = "; ".join(dict.fromkeys(plan.obstacles.values()))
    reason = f"A change in {_listed(names, *plan.obstacles)} computes everything, because of {causes}."
    reason += f" Other changes are followed by {strategy}."
    return Explanation(False, "full", reason, reads)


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
        True, "time", f"A row at a time {timing.column} depends only on {', and '.join(spans)}. {when}", reads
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
    if root.is_linear:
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
