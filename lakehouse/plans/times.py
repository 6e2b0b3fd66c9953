"""Finds the columns of a query that are event times, and how far from such a time a row's input can lie."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

from sqlglot import exp

from lakehouse.planning.reach import Lead, Reach, Tumbling
from lakehouse.plans.binding.scope import Scope, Term
from lakehouse.plans.binding.windows import Window
from lakehouse.plans.core import Guard
from lakehouse.plans.filters import MovingFilter
from lakehouse.plans.first import First
from lakehouse.plans.nodes import Node, Scan
from lakehouse.plans.select import Select
from lakehouse.plans.sets import SetOperation
from lakehouse.sql.expressions import bare, called

_ZERO, _DAY = timedelta(0), timedelta(days=1)
_UNITS = {"microsecond": timedelta(microseconds=1), "millisecond": timedelta(milliseconds=1)}
_UNITS |= {"second": timedelta(seconds=1), "minute": timedelta(minutes=1), "hour": timedelta(hours=1), "day": _DAY}
_LENGTHS = _UNITS | {"week": 7 * _DAY}
_LONGEST = _LENGTHS | {"month": 31 * _DAY, "quarter": 92 * _DAY, "year": 366 * _DAY}
_MAX_REACH = 100 * 366 * _DAY


class Offsets(NamedTuple):
    """One time lies between `least` and `most` after another, ends included."""

    least: timedelta = _ZERO
    most: timedelta = _ZERO

    def plus(self, other: "Offsets") -> "Offsets":
        return Offsets(self.least + other.least, self.most + other.most)

    def hull(self, other: "Offsets") -> "Offsets":
        return Offsets(min(self.least, other.least), max(self.most, other.most))


@dataclass(frozen=True)
class Time:
    """A column that is never null, and whose rows at one time depend only on input near that time."""

    inputs: Mapping[str, Offsets]
    tumbles: timedelta | None = None
    """Set if it is the start of the window, of this length and counted from 1970, that holds all that input."""

    is_summary: bool = False
    """Whether it has few rows, each of which sums up a window of time."""

    @property
    def width(self) -> timedelta:
        return max((most - least for least, most in self.inputs.values()), default=_ZERO)

    @property
    def is_instant(self) -> bool:
        """Whether a row depends only on input at its own time."""
        return set(self.inputs.values()) == {Offsets()}

    def reach(self, input_: str) -> Reach:
        least, most = self.inputs[input_]
        return Tumbling(after=self.tumbles) if self.tumbles else Reach(max(_ZERO, -least), max(_ZERO, most))

    def lead(self, leads: Mapping[str, Lead]) -> Lead:
        """The lead of the rows at this time, given those of the inputs."""
        return Lead.of_all(
            leads[name].through(self.reach(name)) if self.tumbles or most >= _ZERO else leads[name].moved(most)
            for name, (_, most) in self.inputs.items()
        )

    def moved(self, by: Offsets) -> "Time":
        if by == Offsets():
            return self
        return Time({name: offsets.plus(by) for name, offsets in self.inputs.items()}, None, self.is_summary)


class _Moment(NamedTuple):
    """An expression that is a slot's column, shifted or rounded down. That column lies `offsets` after it."""

    column: Term
    offsets: Offsets = Offsets()
    tumbles: timedelta | None = None


def times_of(node: Node, event_times: Mapping[str, str | None], *, is_bounded: bool = True) -> dict[int, Time]:
    """The event times among a node's columns, by index. Unless `is_bounded`, any that come from an input's will do.

    Such a time tells only of the input that it comes from.
    """
    if isinstance(node, Scan):
        index = node.columns.index(event_times[node.input] or "")
        return {} if index is None else {index: Time({node.input: Offsets()})}
    below = [times_of(child, event_times, is_bounded=is_bounded) for child in node.children]
    if isinstance(node, MovingFilter | First) and not is_bounded:
        return {index: time for index, time in below[0].items() if index < len(node.columns.known)}
    if isinstance(node, SetOperation) and not node.columns.is_open:
        return {index: _joined(each[index] for each in below) for index in below[0] if all(index in b for b in below)}
    if not isinstance(node, Select) or (node.limit and is_bounded):
        return {}
    found = {index: _time(node, item, below, is_bounded) for index, item in enumerate(node.items)}
    return {index: time for index, time in found.items() if time and time.width < _MAX_REACH}


def hides_event_time(query: exp.Expr) -> bool:
    """Whether it has a construct through which none is found. That must stay so, as it is part of a table's shape."""
    for node in query.walk():
        is_bracketed_join = isinstance(node, exp.Subquery) and isinstance(node.this, exp.Table)
        is_limited = isinstance(node, exp.Limit) and not isinstance(node.parent, exp.Select)
        if isinstance(node, exp.Pivot | exp.Offset) or is_bracketed_join or is_limited:
            return True
    return False


def time_of_rows(select: Select, item: Term, event_times: Mapping[str, str | None]) -> Term | None:
    """The column that the event time `item` rounds, if each row of the core comes from input at exactly that time."""
    below, moment = [times_of(child, event_times) for child in select.children], _moment_of(select, item)
    time = moment and _of_core(select, moment.column, below)
    return moment.column if moment and time and time.is_instant else None


def duration(node: exp.Expr | None) -> timedelta | None:
    """The length of an interval of weeks or smaller units, or of a text such as '1 hour 30 minutes'."""
    if (
        isinstance(node, exp.Interval)
        and isinstance(node.this, exp.Literal)
        and not isinstance(node.unit, exp.IntervalSpan)
    ):
        text = f"{node.this.name} {node.text('unit')}"
    elif isinstance(node, exp.Literal) and node.is_string:
        text = node.name
    else:
        return None
    if not re.fullmatch(r"(interval )?(\s*-?\d{1,7}\s+[a-z]+)+\s*", text := text.lower()):
        return None
    parts = [
        (int(count), _LENGTHS.get(unit.removesuffix("s"))) for count, unit in re.findall(r"(-?\d+)\s+([a-z]+)", text)
    ]
    return sum((count * unit for count, unit in parts if unit), _ZERO) if all(unit for _, unit in parts) else None


def _time(select: Select, item: Term, below: list[dict[int, Time]], is_bounded: bool) -> Time | None:
    moment, grouping = _moment_of(select, item), select.grouping
    if moment is None or (slot := moment.column.slot) not in select.core.linear or slot is None:
        return None
    is_key = any(key.identity == item.identity for key in grouping.always) if grouping else True
    if moment.column.column not in below[slot] or not (is_key or item.identity.startswith("window.")):
        return None
    if not is_bounded:
        return below[slot][moment.column.column].moved(moment.offsets)
    if (time := _of_core(select, moment.column, below)) is None:
        return None
    is_whole_windows = time.tumbles and moment.tumbles and not moment.tumbles % time.tumbles
    if moment.tumbles and (time.is_instant or is_whole_windows):
        time = Time(dict.fromkeys(time.inputs, moment.offsets), moment.tumbles, time.is_summary)
    else:
        time = time.moved(moment.offsets)
    frames = [_frame(select, window, item) for window in select.windows]
    if None in frames:
        return None
    is_summary = time.is_summary or (
        bool(grouping or select.is_distinct) and moment.offsets.least != moment.offsets.most
    )
    # One window function may use the result of another, by its alias, so their reaches add up.
    for frame in set(frames) if all(term.is_bound for term in _inside_windows(select)) else frames:
        time = time.moved(Offsets().hull(frame or Offsets()))
    return replace(time, is_summary=is_summary)


def _inside_windows(select: Select) -> Iterator[Term]:
    for window in select.tree.find_all(exp.Window):
        if window.parent_select is select.tree:
            yield from map(select.joins.term, window.find_all(exp.Column))


def _of_core(select: Select, anchor: Term, below: list[dict[int, Time]]) -> Time | None:
    """The reach of the core from one slot's time, if its conditions hold every other slot near that."""
    assert anchor.slot is not None and anchor.column is not None  # noqa: PT018
    placed = {anchor.slot: (anchor.column, Offsets())}
    for _ in below:
        for slot in set(range(len(below))) - placed.keys():
            if found := next(_placings(select, slot, placed, below[slot]), None):
                placed[slot] = found
    if any(child.inputs and slot not in placed for slot, child in enumerate(select.children)):
        return None
    return _joined(below[slot][column].moved(offsets) for slot, (column, offsets) in placed.items())


def _placings(
    select: Select, slot: int, placed: Mapping[int, tuple[int, Offsets]], columns: Iterable[int]
) -> Iterator[tuple[int, Offsets]]:
    for column in columns:
        for source, (known, offsets) in sorted(placed.items()):
            pair = (source, known), (slot, column)
            guards = [guard for guard in select.core.guards if (guard.source, guard.to) == (source, slot)]
            limits = [limit for guard in guards for limit in _limits(guard, *pair)]
            if any(
                (link.here.column, link.there.column, link.nulls) == (known, column, "unequal")
                for link in select.core.between(source, slot)
            ):
                limits += [(True, _ZERO), (False, _ZERO)]
            lower, upper = ([gap for is_upper, gap in limits if is_upper == side] for side in (False, True))
            if lower and upper and max(lower) <= min(upper):
                yield column, offsets.plus(Offsets(max(lower), min(upper)))


def _limits(guard: Guard, here: tuple[int, int], there: tuple[int, int]) -> Iterator[tuple[bool, timedelta]]:
    """Limits on how far the column `there` lies after the one `here`, each with whether it is an upper one."""
    for lesser, greater in _comparisons(guard.condition):
        low, high = _moment(guard.scope, lesser), _moment(guard.scope, greater)
        if low and high:
            places = [(moment.column.slot, moment.column.column) for moment in (low, high)]
            gap = low.offsets.most - high.offsets.least
            yield from [(True, gap)] * (places == [there, here]) + [(False, -gap)] * (places == [here, there])


def _comparisons(condition: exp.Expr) -> list[tuple[exp.Expr, exp.Expr]]:
    """The pairs of expressions of which the first is at most the second."""
    if isinstance(condition, exp.Between) and not condition.args.get("symmetric"):
        return [(condition.args["low"], condition.this), (condition.this, condition.args["high"])]
    pair = condition.this, condition.expression
    return [pair] * isinstance(condition, exp.LT | exp.LTE | exp.EQ) + [pair[::-1]] * isinstance(
        condition, exp.GT | exp.GTE | exp.EQ
    )


def _frame(select: Select, window: Window, item: Term) -> Offsets | None:
    """How far from a row's time lie those of the rows that a window function sees."""
    if any(key.identity == item.identity for key in window.partition):
        return Offsets()
    for key in window.partition:
        own, theirs = _moment_of(select, item), _moment_of(select, key)
        if own and theirs and own.column.identity == theirs.column.identity:
            if all(term.identity.startswith("window.") for term in (item, key)):
                return Offsets()
            if not select.grouping:
                width = sum((most - least for least, most in (own.offsets, theirs.offsets)), _ZERO)
                return Offsets(-width, width)
    if not (window.order and window.frame and window.order.identity == item.identity):
        return None
    least, most = (_edge(window.frame, side) for side in ("start", "end"))
    return None if least is None or most is None else Offsets(least, most)


def _edge(frame: exp.WindowSpec, side: str) -> timedelta | None:
    if (value := frame.args.get(side)) in (None, "CURRENT ROW"):
        return _ZERO
    length = duration(value) if isinstance(value, exp.Interval) else None
    return length and length * (-1 if str(frame.args.get(f"{side}_side")).upper() == "PRECEDING" else 1)


def _moment_of(select: Select, term: Term) -> _Moment | None:
    scope, window = select.joins.scope, select.grouping and select.grouping.window
    if term.identity not in ("window.start", "window.end"):
        return _Moment(term) if term.is_plain or term.node is None else _moment(scope, term.node)
    if not (window and called(window) == "window" and select.grouping and not select.grouping.has_sets):
        return None
    time, lengths = _moment(scope, window.expressions[0]), [duration(part) for part in window.expressions[1:]]
    if not (time and lengths and (length := lengths[0])) or length < _ZERO:
        return None
    if term.identity == "window.end":
        return _Moment(time.column, time.offsets.plus(Offsets(-length, _ZERO)))
    return _rounded(time, length, is_aligned=lengths in ([length], [length, length]))


def _moment(scope: Scope, node: exp.Expr) -> _Moment | None:
    node = bare(node)
    if isinstance(node, exp.Column):
        return _Moment(term) if (term := scope.resolve(node)).is_plain else None
    if isinstance(node, exp.Add | exp.Sub) and isinstance(node.expression, exp.Interval):
        inner, length = _moment(scope, node.this), duration(node.expression)
        if inner is None or length is None:
            return None
        back = -length if isinstance(node, exp.Add) else length
        return _Moment(inner.column, inner.offsets.plus(Offsets(back, back)))
    if called(node) == "date_trunc" and len(node.expressions) == 2 and node.expressions[0].is_string:
        unit, inner = node.expressions[0].name.lower(), _moment(scope, node.expressions[1])
        return _rounded(inner, _LONGEST[unit], is_aligned=unit in _UNITS) if inner and unit in _LONGEST else None
    return None


def _rounded(time: _Moment, length: timedelta, *, is_aligned: bool) -> _Moment:
    tumbles = length if is_aligned and time.offsets == Offsets() else None
    return _Moment(time.column, time.offsets.plus(Offsets(_ZERO, length)), tumbles)


def _joined(times: Iterable[Time]) -> Time:
    parts, inputs = list(times), dict[str, Offsets]()
    for name, offsets in (item for part in parts for item in part.inputs.items()):
        inputs[name] = offsets.hull(inputs.get(name, offsets))
    lengths = {part.tumbles for part in parts}
    return Time(inputs, parts[0].tumbles if len(lengths) == 1 else None, all(part.is_summary for part in parts))
