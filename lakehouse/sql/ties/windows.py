"""Window functions whose value depends on the order of rows that tie in their ORDER BY."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import TokenType, exp

from lakehouse.sql import functions
from lakehouse.sql.expressions import call_in, called, parts_of
from lakehouse.sql.parsing import Parsed, Refused, Span, reference, span_of
from lakehouse.sql.ties.aggregates import Call, by_own_values, in_order
from lakehouse.sql.ties.keys import Types, Value
from lakehouse.sql.ties.rows import Entry, inherited_order, is_grouped, later_parts, row_keys

_WHOLE = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"


@dataclass(frozen=True)
class Windowed:
    """A call with an OVER."""

    parsed: Parsed
    node: exp.Window
    spec: exp.Window
    """Where its window is written out: in the call itself, or in a WINDOW clause."""

    @classmethod
    def of(cls, parsed: Parsed, node: exp.Window) -> "Windowed":
        named: dict[str, exp.Window] = {}
        outer: exp.Expr = node
        while outer.parent:
            outer = outer.parent
            named = {window.name.lower(): window for window in outer.args.get("windows") or ()} | named
        spec = node
        while spec.alias:
            if (found := named.pop(spec.alias.lower(), None)) is None:
                raise Refused(f"The window {spec.alias} is not defined. Add a WINDOW clause.", parsed.line_of(node))
            spec = found
        return cls(parsed, node, spec)

    @property
    def call(self) -> Call:
        return Call(self.node.this)

    @property
    def has_ties(self) -> bool:
        name = called(call_in(self.node.this))
        counts_rows = self._counts_rows and not self._is_whole and name not in functions.RANKS
        return name in functions.POSITIONS or counts_rows or self.call.has_ties

    @property
    def sorting(self) -> tuple[str, ...]:
        """Equal for calls that Spark computes in one pass over sorted rows."""
        return tuple(self.parsed.filled(text) for text in (self._partition, *self._order))

    def with_ties_broken(self, keys: Sequence[str]) -> str:
        call, order = self.call, self._order
        if not order and call.follows_order:
            order = list(map(str, inherited_order(self.parsed, self.node.parent_select, self.node)))
        total = f"{self._partition} ORDER BY {', '.join([*order, *keys])}"
        # Under a RANGE, rows that tie are in each other's frames, so they must go on tying.
        has_peers = not (self._counts_rows or self._is_whole or call.name in set(functions.POSITIONS) - {"nth_value"})
        frame = _WHOLE if self._is_whole and call.name in {*functions.AGGREGATES, "nth_value"} else self._frame
        sorting = f"{self._partition} ORDER BY {', '.join(order)}" if has_peers else total
        over = f" OVER ({sorting} {frame})"
        if call.has_ties and not call.needs_places:
            return by_own_values(call, over)
        if not has_peers:
            return reference(self._before_over) + over
        if call.name == "nth_value" and self._edge("start") == "UNBOUNDED":  # This way needs no list for each row.
            count = f"count({call.value if call.skips_nulls else '*'}){over}"
            nth = f"{reference(self._before_over)} OVER ({total} {_WHOLE})"
            return f"CASE WHEN {count} >= {reference(call.arguments[1])} THEN {nth} END"
        return in_order(call, Value(call.value, None), [Entry(f"row_number() OVER ({total})")], over)

    @property
    def _partition(self) -> str:
        listed = ", ".join(map(reference, self.spec.args.get("partition_by") or ()))
        return listed and f"PARTITION BY {listed}"

    @property
    def _entries(self) -> list[exp.Expr]:
        return self.spec.args["order"].expressions if self.spec.args.get("order") else []

    @property
    def _order(self) -> list[str]:
        return list(map(reference, self._entries))

    @property
    def _frame(self) -> str:
        start, end = self._brackets(self.spec)
        before = [span_of(part)[1] for part in (*(self.spec.args.get("partition_by") or ()), *self._entries)]
        return reference((max([start + 1, *before]), end - 1))

    @property
    def _counts_rows(self) -> bool:
        frame = self.spec.args.get("spec")
        return frame is not None and str(frame.args.get("kind")).upper() == "ROWS"

    @property
    def _is_whole(self) -> bool:
        """Whether each frame is all of its partition."""
        return (self._edge("start"), self._edge("end")) == ("UNBOUNDED", "UNBOUNDED") or not (
            self._entries or self._counts_rows
        )

    def _edge(self, side: str) -> str:
        if frame := self.spec.args.get("spec"):
            return str(frame.args.get(side)).upper()
        return "UNBOUNDED" if side == "start" else "CURRENT ROW"

    @property
    def _before_over(self) -> Span:
        start, end = span_of(self.node)
        tokens = self.parsed.tokens_in((start, end))
        if tokens[-1].token_type == TokenType.R_PAREN:
            tokens = self.parsed.tokens_in((start, self._brackets(self.node)[0]))
        return start, max(token.start for token in tokens if token.token_type == TokenType.OVER)

    def _brackets(self, window: exp.Window) -> Span:
        """The brackets with which a window ends, and what is in them."""
        depth, span = 0, span_of(window)
        for token in reversed(self.parsed.tokens_in(span)):
            depth += (token.token_type == TokenType.R_PAREN) - (token.token_type == TokenType.L_PAREN)
            if not depth:
                return token.start, span[1]
        raise AssertionError


def tied_windows(parsed: Parsed, select: exp.Select) -> list[Windowed]:
    """The window functions of a SELECT in whose values the order of tied rows can show."""
    nodes = (part for clause in later_parts(select) for part in parts_of(clause) if isinstance(part, exp.Window))
    calls = (Windowed.of(parsed, node) for node in nodes if node.arg_key != "windows")
    return [call for call in calls if call.has_ties]


def window_rewrites(types: Types, select: exp.Select) -> dict[Span, str]:
    if not (calls := tied_windows(types.parsed, select)):
        return {}
    keys = row_keys(types, select)
    if len({call.sorting for call in calls}) > 1 and not is_grouped(select):
        # Rows that are wholly equal must follow each other in the same way in every window.
        # Their partition splits no such rows. It shows a check of contracts that they are of one key or time.
        copies = ", ".join([*map(reference, calls[0].spec.args.get("partition_by") or ()), *keys])
        keys = [*keys, f"row_number() OVER (PARTITION BY {copies} ORDER BY 1)"]
    return {span_of(call.node): call.with_ties_broken(keys) for call in calls}
