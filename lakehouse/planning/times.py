"""Instants and durations. Every instant is an aware `datetime` in UTC, exact to the microsecond."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from lakehouse.errors import DeclarationError

Duration = timedelta | str
Instant = datetime | date | str

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TICK = timedelta(microseconds=1)

# Stand-ins for "no bound". Both are midnights, so they lie on every partition boundary.
EARLIEST = datetime(1000, 1, 1, tzinfo=UTC)
LATEST = datetime(9000, 1, 1, tzinfo=UTC)

_UNITS = {"ms": "milliseconds", "s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
# Strict on purpose: duration libraries disagree on whether "5M" is minutes or months.
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)(ms|s|m|h|d)")
_LONGEST = timedelta(days=36_500)


def parse_duration(value: Duration, what: str) -> timedelta:
    if isinstance(value, str) and (match := _DURATION.fullmatch(value.strip())):
        duration = timedelta(**{_UNITS[match[2]]: float(match[1])})
    elif isinstance(value, timedelta):
        duration = value
    else:
        raise DeclarationError(
            f"{what} is {value!r}, which is not a duration. "
            'Give a timedelta or text such as "500ms", "30s", "5m", "6h" or "7d".'
        )
    if not timedelta(0) <= duration <= _LONGEST:
        raise DeclarationError(f"{what} is {value!r}. Give a duration from zero to 100 years.")
    return duration


def parse_instant(value: Instant, what: str) -> datetime:
    """A time without an offset is UTC."""
    try:
        parsed = datetime.fromisoformat(value if isinstance(value, str) else value.isoformat())
    except (ValueError, AttributeError):
        raise DeclarationError(
            f"{what} is {value!r}, which is not a time. Write it as 2026-01-31 or 2026-01-31T09:00."
        ) from None
    parsed = parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    return max(EARLIEST, min(LATEST, parsed)).astimezone(UTC)


def require_zone(name: str, what: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise DeclarationError(f'{what} is {name!r}. Give a zone such as "America/New_York".') from None
    return name


def shift(instant: datetime, by: timedelta) -> datetime:
    """Adds `by` to an instant, within `EARLIEST` and `LATEST`. Those two mean "no bound" and never move."""
    if instant in (EARLIEST, LATEST):
        return instant
    return max(EARLIEST, min(LATEST, instant + by))


def to_micros(instant: datetime) -> int:
    return (instant - EPOCH) // TICK


def from_micros(micros: int) -> datetime:
    return EPOCH + max(to_micros(EARLIEST), min(to_micros(LATEST), micros)) * TICK


def greatest(instants: Iterable[datetime | None]) -> datetime | None:
    """Returns the latest instant, ignoring None, which means "nothing yet"."""
    return max((instant for instant in instants if instant), default=None)


def show_instant(instant: datetime) -> str:
    return instant.strftime("%Y-%m-%d %H:%M:%S" if instant.second else "%Y-%m-%d %H:%M")


def show_duration(duration: timedelta) -> str:
    """Formats a duration in its two largest units: 45s, 6h 2m, 3d 4h."""
    rest, parts = max(0, int(duration.total_seconds())), list[str]()
    for unit, seconds in (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1)):
        amount, rest = divmod(rest, seconds)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return " ".join(parts[:2]).strip() or "0s"


def micros(duration: timedelta) -> int:
    return duration // TICK
