"""Window functions: by what they partition rows, and how far their frames reach."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from lakehouse.plans.binding.joins import Joins
from lakehouse.plans.binding.scope import Term
from lakehouse.sql import functions
from lakehouse.sql.expressions import call_in, called, parts_of
from lakehouse.sql.parsing import Unproven


@dataclass(frozen=True)
class Window:
    shown: str
    partition: Sequence[Term]
    order: Term | None = None
    """What its frame is a RANGE of, in ascending order, if the function looks no further than the frame."""

    frame: exp.WindowSpec | None = None


def read_windows(joins: Joins, select: exp.Select) -> list[Window]:
    parsed, found = joins.draft.parsed, []
    named = {window.name.lower(): window for window in select.args.get("windows") or ()}
    expressions = [*select.expressions, *filter(None, map(select.args.get, ("having", "order")))]
    for call in (part for each in expressions for part in parts_of(each) if isinstance(part, exp.Window)):
        spec = named.get(call.alias.lower()) if call.alias else call
        if spec is None or spec.alias or (call.alias and call.args.get("partition_by")):
            raise Unproven(parsed.shown(call))
        partition = [joins.term(key) for key in spec.args.get("partition_by") or ()]
        order, frame = spec.args["order"].expressions if spec.args.get("order") else [], spec.args.get("spec")
        is_range = frame and str(frame.args.get("kind")).upper() == "RANGE" and len(order) == 1
        if is_range and not order[0].args.get("desc") and called(call_in(call.this)) in functions.AGGREGATES:
            found.append(Window(parsed.shown(call), partition, joins.term(order[0].this), frame))
        else:
            found.append(Window(parsed.shown(call), partition))
    return found
