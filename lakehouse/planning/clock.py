"""When the time that a table's SQL sees moves on."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from lakehouse.planning.times import TICK, from_micros, to_micros

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)

# Two machines' clocks may differ by this much, and must not keep undoing each other's ticks.
_SKEW = timedelta(minutes=5)


@dataclass(frozen=True)
class Ticks:
    period: timedelta
    """Counted from 1970, so that a day ends at midnight UTC."""

    is_of_date: bool = False
    """Whether only the date is read."""

    with_batches: bool = False
    """Whether the time also moves with every batch."""

    def is_due(self, recorded: datetime | None, now: datetime, *, is_given: bool) -> bool:
        """A time that `is_given` by the user counts exactly, and may lie in the past."""
        if recorded is None:
            return True
        if self.is_of_date and self._start(recorded, DAY) == self._start(now, DAY):
            return False
        if is_given:
            return now != recorded
        return now >= self.after(recorded) or now < recorded - _SKEW

    def time_of_batch(self, recorded: datetime | None, now: datetime, *, is_given: bool) -> datetime:
        if recorded is None or self.is_due(recorded, now, is_given=is_given):
            return now
        return max(recorded, now) if self.with_batches else recorded

    def after(self, recorded: datetime) -> datetime:
        """When the next tick is due."""
        tick = self._start(recorded, self.period) + self.period
        return max(tick, self._start(recorded, DAY) + DAY) if self.is_of_date else tick

    @staticmethod
    def _start(time: datetime, period: timedelta) -> datetime:
        return from_micros(to_micros(time) // (period // TICK) * (period // TICK))


def ticks_for(*, is_of_date: bool, only_bounds: bool, tick: timedelta | None) -> Ticks:
    if tick:
        return Ticks(tick, is_of_date)
    if is_of_date:
        return Ticks(DAY, is_of_date)
    return Ticks(MINUTE, with_batches=True) if only_bounds else Ticks(HOUR)
