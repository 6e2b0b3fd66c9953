"""How far a value lies from a row's own time, for the values that are a time, shifted or rounded down."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from math import ceil, floor, gcd
from typing import NamedTuple

from lakehouse.contracts.terms import PICKING, Term

# All lengths are in microseconds.
SECOND, DAY = 10**6, 86_400 * 10**6
_UNITS = {"DAY": DAY, "HOUR": 3600 * SECOND, "MINUTE": 60 * SECOND, "SECOND": SECOND}
_PERIODS = {
    **_UNITS,
    "MICROSECOND": 1,
    "MILLISECOND": 1000,
    "DD": DAY,
    "WEEK": 7 * DAY,
    "QUARTER": 92 * DAY,
    **dict.fromkeys(["MONTH", "MON", "MM"], 31 * DAY),
    **dict.fromkeys(["YEAR", "YYYY", "YY"], 366 * DAY),
}
_TO_NUMBER = {"unix_seconds": SECOND, "unix_timestamp": SECOND, "to_unix_timestamp": SECOND, "unix_date": DAY}
_TO_NUMBER |= {"unix_millis": 1000, "unix_micros": 1}
_TO_TIME = {"timestamp_seconds": SECOND, "timestamp_millis": 1000, "timestamp_micros": 1, "date_from_unix_date": DAY}
_INTERVAL = re.compile(r"INTERVAL '(-?)([\d :.-]+)' (YEAR|MONTH|DAY|HOUR|MINUTE|SECOND)")


class Span(NamedTuple):
    """From `least` to `most`, both included."""

    least: int = 0
    most: int = 0

    def plus(self, other: "Span") -> "Span":
        return Span(self.least + other.least, self.most + other.most)

    def minus(self, other: "Span") -> "Span":
        return Span(self.least - other.most, self.most - other.least)

    def hull(self, other: "Span") -> "Span":
        return Span(min(self.least, other.least), max(self.most, other.most))

    def overlap(self, other: "Span") -> "Span":
        return Span(max(self.least, other.least), min(self.most, other.most))

    @property
    def width(self) -> int:
        return self.most - self.least


class Offset(NamedTuple):
    span: Span = Span()
    unit: int = 1
    """The time that 1 stands for, if it is added to the value."""

    is_number: bool = False
    step: int = 1
    """The value is a multiple of this, counted from 1970."""

    may_be_null: bool = False

    def moved(self, by: Span) -> "Offset":
        step = gcd(self.step, by.least) if not by.width else 1
        return self._replace(span=self.span.plus(by), step=step)

    def rounded(self, length: int, step: int) -> "Offset":
        """Rounded down by less than `length`, to a multiple of `step`."""
        if self.step % length == 0:
            return self
        return self._replace(span=self.span.plus(Span(gcd(self.step, step) - length, 0)), step=step)

    def hull(self, other: "Offset") -> "Offset | None":
        if (self.unit, self.is_number) != (other.unit, other.is_number):
            return None
        may_be_null = self.may_be_null or other.may_be_null
        return self._replace(span=self.span.hull(other.span), step=gcd(self.step, other.step), may_be_null=may_be_null)


def offset_of(term: Term, known: Mapping[Term, Offset]) -> Offset | None:
    found, derived = known.get(term), _derived(term, known)
    if found and derived:
        return found._replace(span=found.span.overlap(derived.span))
    return found or derived


def amount_of(term: Term, unit: int) -> Span | None:
    """The length of time that an interval is, or a number of `unit`s."""
    if term.name == "#either":
        spans = [amount_of(each, unit) for each in term.arguments]
        found = [span for span in spans if span is not None]
        return Span(min(found).least, max(span.most for span in found)) if len(found) == len(spans) else None
    if term.name == "-" and len(term.arguments) == 1:
        span = amount_of(term.arguments[0], unit)
        return None if span is None else Span().minus(span)
    if term.name == "extractansiintervaldays" or (term.name == "#cast" and term.arguments[0].name == "-"):
        return amount_of(term.arguments[0], unit)
    if interval := _INTERVAL.match(text := term.constant or ""):
        span = _interval(interval[2], interval[3])
        return Span().minus(span) if interval[1] else span
    if re.fullmatch(r"-?\d+(\.\d+)?(E-?\d+)?", text):
        return Span(floor(Decimal(text) * unit), ceil(Decimal(text) * unit))
    return None


def _interval(counts: str, first: str) -> Span:
    numbers = list(map(Decimal, re.split("[ :-]", counts)))
    if first in ("YEAR", "MONTH"):
        months = int(numbers[0] * 12 + sum(numbers[1:]) if first == "YEAR" else numbers[0])
        return Span(28 * DAY * months, 31 * DAY * months)
    units = list(_UNITS.values())[list(_UNITS).index(first) :]
    length = int(sum(number * unit for number, unit in zip(numbers, units, strict=False)))
    return Span(length, length)


def _derived(term: Term, known: Mapping[Term, Offset]) -> Offset | None:
    name, arguments = term.name, term.arguments
    if not (term.has_column and arguments):
        return None
    if name in ("least", "greatest", "coalesce", "#either"):
        found = offset_of(arguments[0], known)
        for other in (offset_of(each, known) for each in arguments[1:]):
            found = found and other and found.hull(other)
        return found
    if name == "timestampadd":
        time, unit = offset_of(arguments[2], known), _UNITS.get((arguments[0].constant or "").upper())
        return time.moved(amount) if time and unit and (amount := amount_of(arguments[1], unit)) else None
    if name == "date_trunc" or (name == "+" and not arguments[0].has_column):
        arguments = [arguments[1], arguments[0]]
    if (time := offset_of(arguments[0], known)) is None:
        return None
    if name in PICKING:
        return time
    if name in ("+", "-", "date_add", "date_sub", "dateadd") and len(arguments) == 2:
        return _shifted(time, arguments[0], arguments[1], is_back=name in ("-", "date_sub"))
    if name in ("#cast", "to_date", "to_timestamp"):
        return _cast(time, term.text if name == "#cast" else name.removeprefix("to_"))
    if time.is_number:
        return _of_number(time, name, arguments)
    if name in ("date_trunc", "trunc") and (length := _PERIODS.get((arguments[1].constant or "").upper())):
        return time.rounded(length, min(length, DAY)) if length <= DAY else _in_periods(time, length)
    if unit := _TO_NUMBER.get(name):
        return time.rounded(unit, unit)._replace(unit=unit, is_number=True)
    return None


def _in_periods(time: Offset, longest: int) -> Offset:
    """Weeks, months and years do not count from 1970."""
    return time._replace(step=gcd(time.step, DAY)).rounded(longest, DAY)


def _shifted(time: Offset, value: Term, by: Term, *, is_back: bool) -> Offset | None:
    if is_back and (remainder := _remainder(by, value, time.unit)):
        length, start = remainder
        return time.rounded(length, length) if not start else time._replace(step=1).rounded(length, gcd(length, start))
    if (amount := amount_of(by, time.unit)) is None:
        return None
    moved = time.moved(Span().minus(amount) if is_back else amount)
    if by.name == "#either":  # the starts of a sliding window
        starts = (amount_of(each, time.unit) or Span(1, 1) for each in by.arguments)
        return moved._replace(step=gcd(time.step, *(start.least for start in starts)))
    return moved


def _remainder(term: Term, of: Term, unit: int) -> tuple[int, int] | None:
    """If it is the part of `of` beyond a multiple, as in `window()`: that length, and where multiples start."""
    if term.name == "#case" and len(term.arguments) == 3:
        test, if_negative, term = term.arguments
        is_positive = test.name == "<" and test.arguments[0] is term and test.arguments[1].constant == "0"
        if not (is_positive and term.name == "%" and list(if_negative.arguments) == [term, term.arguments[1]]):
            return None
    elif term.name not in ("%", "pmod"):
        return None
    value, length, start = term.arguments[0], amount_of(term.arguments[1], unit), Span()
    if value is not of and value.name == "-" and len(value.arguments) == 2:
        value, start = value.arguments[0], amount_of(value.arguments[1], unit) or Span(0, 1)
    return (length.most, start.most) if value is of and length and length.least > 0 and not start.width else None


def _cast(time: Offset, type_: str) -> Offset | None:
    if type_ == "date" and not time.is_number:
        return time.rounded(DAY, DAY)._replace(unit=DAY)
    if type_ in ("timestamp", "timestamp_ntz"):
        return time._replace(unit=1, is_number=False) if not time.is_number or time.unit == SECOND else None
    if not time.is_number and time.unit != 1:
        return None
    number = time if time.is_number else time._replace(unit=SECOND, is_number=True)
    if type_ in ("bigint", "int") or type_.endswith(",0)"):
        is_exact = not type_.startswith("decimal") or number.step % number.unit == 0
        return number.rounded(number.unit, number.unit) if is_exact else None
    return number if type_ == "double" or re.fullmatch(r"decimal\(\d+,([6-9]|\d\d)\)", type_) else None


def _of_number(time: Offset, name: str, arguments: Sequence[Term]) -> Offset | None:
    if _TO_TIME.get(name) == time.unit:
        return time._replace(unit=DAY if time.unit == DAY else 1, is_number=False)
    if name == "floor" and len(arguments) == 1:
        return time.rounded(time.unit, time.unit)
    factor = amount_of(arguments[1], 1) if name in ("/", "div", "*") else None
    if not factor or factor.width or factor.most <= 0:
        return None
    if name == "*":
        return None if time.unit % factor.most else time._replace(unit=time.unit // factor.most)
    unit = time.unit * factor.most
    return (time.rounded(unit, unit) if name == "div" else time)._replace(unit=unit)
