"""How far in event time a table's output depends on one of its inputs."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from lakehouse.planning.ranges import Ranges
from lakehouse.planning.times import EARLIEST, EPOCH, LATEST, TICK, shift


@dataclass(frozen=True)
class Reach:
    """Output at time t depends on the input from t - `before` to t + `after`, ends included."""

    before: timedelta = timedelta(0)
    after: timedelta = timedelta(0)

    @property
    def is_awaited(self) -> bool:
        """Whether the input's watermark holds back the table's."""
        return True

    def needed(self, output: Ranges) -> Ranges:
        """The input to read in order to compute `output`."""
        return output.map(lambda r: (shift(r.start, -self.before), shift(r.end, self.after)))

    def affected(self, changed: Ranges) -> Ranges:
        """The output that may differ once the input has changed in `changed`."""
        return changed.map(lambda r: (shift(r.start, -self.after), shift(r.end, self.before)))

    def settled(self, watermark: datetime) -> datetime:
        """The time below which output needs no input at or beyond `watermark`."""
        return shift(watermark, -self.after)

    def first_whole(self, start: datetime) -> datetime:
        """The time from which output needs no input below `start`."""
        return shift(start, self.before)


@dataclass(frozen=True)
class Tumbling(Reach):
    """Output at a window's start depends on that window. Windows last `after` and count from 1970.

    With a `zone`, windows are whole days that start at its midnight.
    """

    zone: str | None = None

    def needed(self, output: Ranges) -> Ranges:
        return output.map(lambda r: (self.first_whole(r.start), self.first_whole(r.end)))

    def affected(self, changed: Ranges) -> Ranges:
        return changed.map(lambda r: (self.start_of(r.start), shift(self.start_of(shift(r.end, -TICK)), TICK)))

    def settled(self, watermark: datetime) -> datetime:
        return self.start_of(watermark)

    def start_of(self, instant: datetime, windows_later: int = 0) -> datetime:
        if instant in (EARLIEST, LATEST):
            return instant
        # Arithmetic within one zone is on the wall clock, so a day may last 23 or 25 hours.
        origin = EPOCH.replace(tzinfo=ZoneInfo(self.zone) if self.zone else UTC)
        windows = (instant.astimezone(origin.tzinfo) - origin) // self.after + windows_later
        return max(EARLIEST, min(LATEST, (origin + windows * self.after).astimezone(UTC)))

    def first_whole(self, start: datetime) -> datetime:
        return self.start_of(shift(start, -TICK), windows_later=1)


@dataclass(frozen=True)
class Lookback(Reach):
    """Output at time t looks up facts in the input, from t - `before` to t. The input gives no rows of its own.

    A fact is dated by its row's event time. If that is the start of one of the `windows`, it is dated by the last
    instant of that window, since only then is all of it known.
    """

    is_endless: bool = False
    """Whether it looks back over all time."""

    windows: Tumbling | None = None
    may_be_quiet: bool = False

    @property
    def is_awaited(self) -> bool:
        return not self.may_be_quiet

    def needed(self, output: Ranges) -> Ranges:
        return self.rows_of(self.seen_by(output))

    def seen_by(self, output: Ranges) -> Ranges:
        """The dates of the facts that `output` can see."""
        return Ranges.between(None, output.end) if self.is_endless and output else super().needed(output)

    def affected(self, changed: Ranges) -> Ranges:
        return self.seeing(self.facts_of(changed))

    def seeing(self, facts: Ranges) -> Ranges:
        """The output that can see facts of these dates."""
        return Ranges.between(facts.start, None) if self.is_endless and facts else super().affected(facts)

    def facts_of(self, rows: Ranges) -> Ranges:
        """The dates of the facts that rows at these event times give."""
        return self.windows.needed(rows) if self.windows else rows

    def rows_of(self, facts: Ranges) -> Ranges:
        return self.windows.affected(facts) if self.windows else facts

    def known_until(self, watermark: datetime) -> datetime:
        """The date below which all facts have come."""
        return shift(self.windows.first_whole(shift(watermark, TICK)), -TICK) if self.windows else watermark
