"""Finds the SELECTs whose window functions all run through the rows in one order."""

from dataclasses import replace

from sqlglot import exp

from lakehouse.plans.binding.joins import Derive
from lakehouse.plans.running import Accumulation, Running
from lakehouse.plans.select import Select
from lakehouse.plans.sums import sums_of
from lakehouse.sql.expressions import called, parts_of
from lakehouse.sql.parsing import span_of


def with_running(select: Select, derive: Derive) -> Select:
    calls = [part for item in select.tree.expressions for part in parts_of(item) if isinstance(part, exp.Window)]
    if not calls or select.grouping or select.is_distinct or select.limit or len(calls) < len(select.windows):
        return select
    if not all(_is_over_all_rows(select, call) for call in calls) or not all(c.is_exact for c in select.children):
        return select
    entries = [call.args["order"].expressions[0] for call in calls]
    orders = {
        (select.joins.term(e.this).identity, bool(e.args.get("desc")), bool(e.args.get("nulls_first"))) for e in entries
    }
    order, reaches = select.joins.term(entries[0].this), [_neighbours(call) for call in calls]
    found = [_accumulation(select, call) for call, reach in zip(calls, reaches, strict=True) if reach is None]
    accumulations = [each for each in found if each]
    if len(orders) > 1 or not (order.sql and order.value.is_exact) or len(accumulations) < len(found):
        return select
    totals = None
    if accumulations:
        counts = [f"count({each.total.partition('(')[2]}" for each in accumulations]
        listed = (f"{total} AS _{n}" for n, total in enumerate([*(each.total for each in accumulations), *counts]))
        slots = {f"_s{index}": child for index, child in enumerate(select.children)}
        totals = derive(f"SELECT {', '.join(listed)} {select.core.sql()}", slots)
        if not (isinstance(totals, Select) and totals.is_exact and sums_of(totals)):
            return select
    ((_, is_descending, has_nulls_first),) = orders
    # A row that looks ahead to the change also looks back from there.
    neighbours = 2 * max((reach for reach in reaches if reach), default=0)
    return replace(select, running=Running(order, is_descending, has_nulls_first, neighbours, accumulations, totals))


def _is_over_all_rows(select: Select, call: exp.Window) -> bool:
    is_plain = isinstance(call.this, exp.Anonymous) and not call.this.find(exp.Query, exp.Window, exp.Distinct)
    names = list(call.find_all(exp.Column))
    is_ordered = bool(call.args.get("order")) and not (call.args.get("partition_by") or call.find(exp.Query))
    return is_plain and is_ordered and all(select.joins.term(name).is_bound for name in names)


def _neighbours(call: exp.Window) -> int | None:
    """How many rows it looks back or ahead, if that is a fixed number."""
    frame = call.args.get("spec")
    if called(call.this) in ("lag", "lead"):
        edges = call.this.expressions[1:2] or [exp.Literal.number(1)]
    elif frame and str(frame.args.get("kind")).upper() == "ROWS":
        edges = [edge for edge in map(frame.args.get, ("start", "end")) if edge not in (None, "CURRENT ROW")]
    else:
        return None
    is_fixed = all(isinstance(edge, exp.Literal) and edge.is_int for edge in edges)
    return max((int(edge.name) for edge in edges), default=0) if is_fixed else None


def _accumulation(select: Select, call: exp.Window) -> Accumulation | None:
    name, frame, text = called(call.this), call.args.get("spec"), select.joins.draft.text
    if name in ("rank", "row_number"):
        return Accumulation(span_of(call), text(call), "count(*)", is_rank=True)
    is_running = not frame or (
        frame.args.get("start") == "UNBOUNDED" and frame.args.get("end") in (None, "CURRENT ROW")
    )
    if name in ("count", "sum") and is_running:
        return Accumulation(
            span_of(call), text(call), f"{name}({', '.join(map(text, call.this.expressions))})", is_rank=False
        )
    return None
