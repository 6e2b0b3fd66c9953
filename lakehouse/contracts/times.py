"""The contract of `by_time`: a row at time t depends only on input from `before` t to `after` t."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import reduce
from itertools import product
from typing import NamedTuple, Self

from lakehouse.contracts.findings import Finding
from lakehouse.contracts.offsets import DAY, SECOND, Offset, Span, amount_of, offset_of
from lakehouse.contracts.operators import Plan
from lakehouse.contracts.proof import FULL, INNER, Contract, Result, Scope, findings
from lakehouse.contracts.terms import Comparison, Term
from lakehouse.planning.reach import Reach
from lakehouse.planning.times import TICK

_FAR = 10**30
_ALL = Span(-_FAR, _FAR)
_MAX_BOUNDS = 8
# Their frames end at the row itself, but their values depend on the size of the whole partition.
_SEES_ALL = ("cume_dist", "ntile", "percent_rank")


class EventTime(NamedTuple):
    """An input's event time, and the length of which its values are multiples."""

    column: str
    step: timedelta = TICK


def check_times(plan: Plan, reach: Reach, times: Mapping[str, EventTime], event_time: str) -> Iterator[Finding]:
    allowed = Span(-(reach.before // TICK), reach.after // TICK)

    def of_input(alias: str, columns: Mapping[str, Term]) -> _Times:
        column, step = times[alias]
        return _Times([_Bound(Span(), {columns[column.lower()]: Offset(step=step // TICK)})])

    def judge(result: Result[_Times]) -> Iterator[Finding]:
        time = result.columns[event_time.lower()]
        needs = [bound.needs.minus(found.span) for bound in result.scope.bounds if (found := bound.offset(time))]
        if not needs:
            advice = "Keep an input's event time, shifted or rounded down, or use lh.query."
            yield Finding(f"{time.shown()} AS {event_time}", "is not plainly near the times of its input", advice)
            return
        least = min(needs, key=lambda span: span.hull(allowed).width)
        sides = {"before": (-least.least, -allowed.least), "after": (least.most, allowed.most)}
        if short := {side: lengths for side, lengths in sides.items() if lengths[0] > lengths[1]}:
            construct = " and ".join(list(dict.fromkeys(result.mixed_by))[-3:]) or f"{time.shown()} AS {event_time}"
            why = "; and ".join(
                f"needs {_shown(needed)} of input, and {side}= allows {_shown(given)}"
                for side, (needed, given) in short.items()
            )
            yield Finding(construct, why, f"Widen {'= and '.join(short)}=, or use lh.query, which works the reach out.")

    why = "sees only the times of one batch, and nothing bounds it in time"
    advice = "Bound it, as with a frame of RANGE BETWEEN an interval PRECEDING, or use lh.query or lh.by_key."
    return findings(plan, Contract(of_input, why, advice, advice), judge)


class _Bound(NamedTuple):
    """Each row has some time, from which its input lies `needs` away, and some of its values their `known` offsets."""

    needs: Span
    known: Mapping[Term, Offset]

    def offset(self, term: Term) -> Offset | None:
        return offset_of(term, self.known)

    def from_term(self, term: Term) -> "_Bound | None":
        """The same, counted from a value of the row."""
        if (found := self.offset(term)) is None or found.may_be_null:
            return None
        moved = self.moved(Span().minus(found.span))
        return _Bound(moved.needs, {**moved.known, term: found._replace(span=Span())})

    def moved(self, by: Span) -> "_Bound":
        return _Bound(self.needs.plus(by), {t: o._replace(span=o.span.plus(by)) for t, o in self.known.items()})

    def meeting(self, comparison: Comparison) -> "_Bound":
        symbol, one, two = comparison
        first, second = self.offset(one), self.offset(two)
        if symbol == "<=" and first and second and first.hull(second):
            return self._within(one, Span(-_FAR, second.span.most))._within(two, Span(first.span.least, _FAR))
        for found, other, term in ((first, second, two), (second, first, one)):
            if symbol != "<=" and found and not other and term.has_column:
                return _Bound(self.needs, {**self.known, term: found})
        return self

    def _within(self, term: Term, span: Span) -> "_Bound":
        """Narrows the offset of a value, and of the one that it is a fixed length after, as a window's start."""
        if (found := self.offset(term)) is None:
            return self
        bound = _Bound(self.needs, {**self.known, term: found._replace(span=found.span.overlap(span))})
        length = amount_of(term.arguments[1], found.unit) if term.name == "+" else None
        return bound._within(term.arguments[0], span.minus(length)) if length else bound

    def or_null(self) -> "_Bound":
        return _Bound(self.needs, {term: offset._replace(may_be_null=True) for term, offset in self.known.items()})

    def beside(self, other: "_Bound") -> "_Bound":
        return _Bound(self.needs.hull(other.needs), {**self.known, **other.known})


@dataclass(frozen=True)
class _Times(Scope):
    bounds: Sequence[_Bound]
    """All of them hold. They count from different times, and which is the tightest shows only at the end."""

    @classmethod
    def _of(cls, bounds: Iterable[_Bound | None]) -> Self | None:
        found = sorted(filter(None, bounds), key=lambda bound: bound.needs.width)
        different = [bound for index, bound in enumerate(found) if bound not in found[:index]]
        return cls(different[:_MAX_BOUNDS]) if found else None

    def grouped(self, keys: Sequence[Term]) -> Self | None:
        return self._of(self._from(keys))

    def framed(self, keys: Sequence[Term], calls: Sequence[Term]) -> Self | None:
        def within_frames(bound: _Bound) -> _Bound | None:
            peers = reduce(Span.hull, (_frame(call, bound) for call in calls), Span())
            for found in filter(None, map(bound.offset, keys)):
                peers = peers if found.may_be_null else peers.overlap(found.span.minus(found.span))
            return _Bound(bound.needs.plus(peers), bound.known) if _is_bounded(peers) else None

        return self._of([*self._from(keys), *map(within_frames, self.bounds)])

    def joined(self, other: Self, on: Sequence[Comparison], how: str) -> Self | None:
        equal = [term for symbol, *terms in on if symbol != "<=" for term in terms]
        found = []
        for left, right in product([*self.bounds, *self._from(equal)], [*other.bounds, *other._from(equal)]):
            if not _is_bounded(apart := _apart(left, right, on)):
                continue
            if how == FULL:  # A row without a left side keeps the right's time.
                found.append(left.or_null().beside(right.moved(apart.hull(Span())).or_null()))
                found[-1] = found[-1]._replace(needs=found[-1].needs.hull(right.needs).hull(left.needs.minus(apart)))
            elif how == INNER:
                found += [left.beside(right.moved(apart)), right.beside(left.moved(Span().minus(apart)))]
            else:
                found.append(left.beside(right.moved(apart).or_null()))
        return self._of(found)

    def meeting(self, on: Sequence[Comparison]) -> Self:
        return type(self)([reduce(_Bound.meeting, on, bound) for bound in self.bounds])

    @classmethod
    def stacked(cls, parts: Sequence[tuple[Self, Sequence[Term]]], columns: Sequence[Term]) -> Self | None:
        def from_column(index: int) -> _Bound | None:
            scopes = [scope.grouped([terms[index]]) for scope, terms in parts]
            bounds = [scope.bounds[0] for scope in scopes if scope]
            if len(bounds) < len(parts):
                return None
            known = {}
            for place, term in enumerate(columns):
                offsets = (bound.offset(terms[place]) for bound, (_, terms) in zip(bounds, parts, strict=True))
                if found := reduce(lambda one, two: one and two and one.hull(two), offsets):
                    known[term] = found
            return _Bound(reduce(Span.hull, (bound.needs for bound in bounds)), known)

        return cls._of(map(from_column, range(len(columns))))

    def _from(self, terms: Sequence[Term]) -> list[_Bound]:
        return [found for bound in self.bounds for term in terms if (found := bound.from_term(term))]


def _frame(call: Term, bound: _Bound) -> Span:
    """How far from a row's time lie those of the rows in its frame."""
    function, *definition, frame = call.arguments
    order = next((part for part in definition if part.name in ("#asc", "#desc")), None)
    time = order and bound.offset(order.arguments[0])
    if not (order and time) or time.may_be_null or function.name in _SEES_ALL:
        return _ALL
    type_, *edges = frame.arguments
    lower, upper = (Span() if edge.constant == "currentrow" else amount_of(edge, time.unit) or _ALL for edge in edges)
    span = Span(lower.least, upper.most)
    if type_.constant != "RangeFrame":  # A number of rows tells only on which side they lie.
        span = Span(-_FAR if span.least < 0 else 0, _FAR if span.most > 0 else 0)
    return (span if order.name == "#asc" else Span().minus(span)).plus(time.span).minus(time.span)


def _apart(left: _Bound, right: _Bound, on: Sequence[Comparison]) -> Span:
    """How far the time of a right row may lie from that of a left row that it matches."""
    apart = _ALL
    for one, two, by in _differences(on):
        for mine, theirs, sign in ((one, two, 1), (two, one, -1)):
            if not ((own := left.offset(mine)) and (other := right.offset(theirs))) or not own.hull(other):
                continue
            if by == "<=>" and own.may_be_null and other.may_be_null:
                continue
            most = Span() if isinstance(by, str) else amount_of(by, own.unit) or _ALL
            # The value of `one` exceeds that of `two` by this at most.
            values = Span(-most.most, _FAR) if sign == 1 else Span(-_FAR, most.most)
            apart = apart.overlap(values.plus(own.span).minus(other.span))
    return apart


def _differences(on: Sequence[Comparison]) -> Iterator[tuple[Term, Term, Term | str]]:
    """Two values, and the most by which the first exceeds the second. A symbol in its place stands for nothing."""
    for symbol, one, two in on:
        yield one, two, symbol
        if symbol != "<=":
            yield two, one, symbol
            continue
        is_absolute = one.name == "abs"
        if (difference := _uncast(one.arguments[0] if is_absolute else one)).name == "-" and difference.arguments[1:]:
            yield difference.arguments[0], difference.arguments[1], two
            if is_absolute:
                yield difference.arguments[1], difference.arguments[0], two
        if (difference := _uncast(two)).name == "-" and difference.arguments[1:]:
            yield difference.arguments[1], difference.arguments[0], Term("-", [one])


def _uncast(term: Term) -> Term:
    return term.arguments[0] if term.name == "#cast" and term.text.startswith("interval") else term


def _is_bounded(span: Span) -> bool:
    return span.least > -_FAR // 2 and span.most < _FAR // 2


def _shown(length: int) -> str:
    """In the largest unit that keeps it exact, once it is rounded up to a second."""
    seconds = -(-length // SECOND)
    units = {"d": DAY // SECOND, "h": 3600, "m": 60, "s": 1}
    return next(f"{seconds // size}{unit}" for unit, size in units.items() if seconds % size == 0) if seconds else "0s"
