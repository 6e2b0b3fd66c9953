"""Keeps the tables of one backlog close together in event time."""

from collections.abc import Iterable
from datetime import datetime, timedelta


def global_watermark(starts: Iterable[datetime]) -> datetime | None:
    """The least start among the slices that can run now. Work that waits does not count."""
    return min(starts, default=None)


def may_start(start: datetime, global_watermark: datetime, max_drift: timedelta) -> bool:
    """The slowest table defines the global watermark, so its next slice always passes."""
    return start <= global_watermark + max_drift
