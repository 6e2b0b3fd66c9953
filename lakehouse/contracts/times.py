"""The contract of `by_time`: a row at time t depends only on input from `before` t to `after` t."""

import re
from collections.abc import Collection, Iterator
from datetime import timedelta

from lakehouse.contracts.findings import Finding, Group, groups, in_any_kind, joins_of_inputs
from lakehouse.contracts.operators import Plan, split
from lakehouse.planning.reach import Reach
from lakehouse.planning.times import show_duration

_SECOND, _DAY = timedelta(seconds=1), timedelta(days=1)
_UNITS = {"SECOND": _SECOND, "MINUTE": 60 * _SECOND, "HOUR": 3600 * _SECOND, "DAY": _DAY}
_PERIODS = _UNITS | {
    "DD": _DAY,
    "WEEK": 7 * _DAY,
    "MONTH": 31 * _DAY,
    "MM": 31 * _DAY,
    "QUARTER": 92 * _DAY,
    "YEAR": 366 * _DAY,
}
_INTERVAL = re.compile(r"INTERVAL '-?([\d :.]+)' (DAY|HOUR|MINUTE|SECOND)")
# Sessions are found with these, and then look only as far as a session lasts.
_FINDS_SESSIONS = ("lag(", "lead(", "max(", "min(", "first(", "last(", "first_value(", "last_value(")


def check_times(
    plan: Plan, reach: Reach, times: Collection[str], event_time: str, is_coarse: bool
) -> Iterator[Finding]:
    """`times` are the inputs' event times. If `is_coarse`, an input has rows only at the starts of windows."""
    yield from in_any_kind(plan)
    time, whole = "<(?:" + "|".join(re.escape(name.lower()) for name in times) + ")>", reach.before + reach.after
    output = plan.output(event_time)
    for group in groups(plan):
        timed = [key for key in group.keys if re.search(time, key)]
        periods = [_period(key, time) for key in timed]
        if periods and all(periods) and not _frame(group, time):
            period = min(filter(None, periods))
            side = _side(output, time, group)
            given = getattr(reach, side) if side else whole
            if given < period - _SECOND and not (is_coarse and 2 * given > period):
                yield _too_far(2 * given <= period, group.construct, period, side or "before= and after", given)
        elif frame := _frame(group, time):
            is_own_time = re.fullmatch(time, output)
            for side, length in zip(("before", "after"), frame, strict=True):
                if length > (given := getattr(reach, side) if is_own_time else whole) and not timed:
                    yield _too_far(True, group.construct, length, side, given)
        elif not (timed or any("?" in key for key in group.keys) or (whole and group.call.startswith(_FINDS_SESSIONS))):
            why = "sees only the times of one batch, and nothing bounds it in time"
            yield Finding(
                not whole and not group.only_drops_copies, group.construct, why, "Use lh.query, or lh.by_key."
            )
    for operator in plan.named("Join", "Filter") if any(joins_of_inputs(plan)) else ():
        condition = operator.written_out(operator.text)
        lengths = [_interval(match) for match in _INTERVAL.finditer(condition)]
        if len(re.findall(time, condition)) > 1 and (length := max(lengths, default=whole)) > whole:
            yield _too_far(True, "a join", length, "before= and after", whole)


def _too_far(is_wrong: bool, construct: str, length: timedelta, side: str, given: timedelta) -> Finding:
    why = f"needs {show_duration(length)} of input, and {side}= allow{'s' * ('=' not in side)} {show_duration(given)}"
    return Finding(is_wrong, construct, why, f"Widen {side}=, or use lh.query, which works the reach out.")


def _period(key: str, time: str) -> timedelta | None:
    """The length of the periods into which a key cuts time, if it plainly does."""
    if key.startswith("named_struct(start") and "precisetimestampconversion" in key and "session" not in key:
        # A window's end is its start plus its length.
        return (
            timedelta(microseconds=int(found[1]))
            if (found := re.search(r"\+ (\d+)\), LongType, Timestamp\w*\)\)\)", key))
            else None
        )
    if found := re.fullmatch(rf"date_trunc\((\w+), {time}(?:, Some\(\w+\))?\)", key):
        return _PERIODS.get(found[1].upper())
    is_date = re.fullmatch(rf"(?:cast\()?(?:to_date\({time},[^<]*\)|cast\({time} as date\))(?: as timestamp\))?", key)
    return _DAY if is_date else None


def _side(output: str, time: str, group: Group) -> str | None:
    """On which side of a row's time its period lies, if that is plain."""
    if output.endswith(".end"):
        return "before"
    return "after" if output.endswith(".start") or (_period(output, time) and not group.call) else None


def _frame(group: Group, time: str) -> tuple[timedelta, timedelta] | None:
    """How far a RANGE frame over event time looks back and ahead."""
    found = re.search(r" (ASC|DESC) NULLS \w+, specifiedwindowframe\(RangeFrame, (.*?)\)\) AS ", group.call)
    orders = [
        key
        for key in split(group.call.partition(" windowspecdefinition(")[2])
        if re.search(" NULLS (FIRST|LAST)$", key)
    ]
    if not found or len(orders) != 1 or not re.search(time, order := group.operator.written_out(orders[0])):
        return None
    in_seconds = re.match(
        rf"(cast\({time} as (bigint|double|int)\)|(to_)?unix_timestamp\({time}.*\)|unix_seconds\({time}\)) ", order
    )
    scaled = re.match(rf"unix_(millis|micros)\({time}\) ", order)
    unit = _SECOND if in_seconds else _SECOND / (10**3 if scaled[1] == "millis" else 10**6) if scaled else None
    lengths = []
    for edge in split(found[2]):
        interval, number = _INTERVAL.search(edge), re.search(r"\d+", edge)
        lengths.append(_interval(interval) if interval else int(number[0]) * unit if number and unit else timedelta(0))
    if len(lengths) != 2 or not any(lengths):
        return None
    return (lengths[0], lengths[1]) if found[1] == "ASC" else (lengths[1], lengths[0])


def _interval(match: re.Match[str]) -> timedelta:
    units = [_UNITS[name] for name in ("DAY", "HOUR", "MINUTE", "SECOND")]
    counts = map(float, re.split("[ :]", match[1]))
    return sum(
        (count * unit for count, unit in zip(counts, units[units.index(_UNITS[match[2]]) :], strict=False)),
        timedelta(0),
    )
