"""What a template sees of the run: `run_started_at`, `modules.datetime` and `invocation_id`."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any

from dbt.context.base import get_context_modules

_READS_TIME = re.compile(r"run_started_at|modules\.datetime")
# No part of this time equals that of the start of a day.
_LATER = timedelta(days=400, hours=13, minutes=17, seconds=19, microseconds=23)


def at(time: datetime) -> dict[str, Any]:
    """Entries for a template's context, in which the clock stands still and the run has no id."""

    class FixedDate(date):
        @classmethod
        def today(cls) -> Any:
            return time.date()

    class FixedDatetime(datetime):
        @classmethod
        def now(cls, tz: tzinfo | None = None) -> Any:
            return time.astimezone(tz) if tz else time.replace(tzinfo=None)

        @classmethod
        def utcnow(cls) -> Any:
            return cls.now()

        @classmethod
        def today(cls) -> Any:
            return cls.now()

    modules = get_context_modules()
    modules["datetime"] |= {"date": FixedDate, "datetime": FixedDatetime}
    return {"run_started_at": time, "modules": modules, "invocation_id": "00000000-0000-0000-0000-000000000000"}


def start_of_day(now: datetime) -> datetime:
    return now.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)


def has_time_baked_in(code: str, sql: str, time: datetime, compile_at: Callable[[datetime], str]) -> bool:
    """Whether the `sql` that `code` gave at that `time` would be another at another."""
    return bool(_READS_TIME.search(code)) and compile_at(time + _LATER) != sql


def with_clock(sql: str, time: datetime) -> str:
    """Where the text only spells out the time of the run, it reads the clock instead."""
    spellings = str(time), time.isoformat(), f"{time:%Y-%m-%d %H:%M:%S}", f"{time:%Y-%m-%d %H:%M:%S.%f}"
    text = f"'(?:{'|'.join(map(re.escape, spellings))})'"
    typed = rf"\bcast\(\s*{text}\s+as\s+timestamp\s*\)|\btimestamp\s*{text}|{text}\s*::\s*timestamp\b"
    return re.sub(text, "CAST(now() AS string)", re.sub(typed, "now()", sql, flags=re.IGNORECASE))
