"""How far in event time a table's output depends on one of its inputs."""

from collections.abc import Iterable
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
        return changed.map(lambda r: (self.start_of(r.start), min(LATEST, self.start_of(shift(r.end, -TICK)) + TICK)))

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

    def holds_whole(self, inner: "Tumbling") -> bool:
        """Whether no window of `inner` crosses the edge of one of these. Tries one in winter and one in summer."""
        starts = (self.start_of(datetime(2030, month, 1, tzinfo=UTC)) for month in (1, 7))
        return not self.after % inner.after and all(inner.start_of(start) == start for start in starts)


@dataclass(frozen=True)
class Lead:
    """How far after its event time a row's input may lie: through the window that starts then, and `delay` further."""

    windows: Tumbling | None = None
    delay: timedelta = timedelta(0)

    def __bool__(self) -> bool:
        return bool(self.windows or self.delay)

    @staticmethod
    def of_all(leads: Iterable["Lead"]) -> "Lead":
        """The lead of rows that may have any of these."""
        leads = list(leads)
        if len(windows := {lead.windows for lead in leads}) == 1:
            return Lead(windows.pop(), max(lead.delay for lead in leads))
        return Lead(delay=max((lead.longest for lead in leads), default=timedelta(0)))

    @property
    def longest(self) -> timedelta:
        if self.windows is None:
            return self.delay
        return self.delay + self.windows.after + timedelta(hours=1 if self.windows.zone else 0)

    def through(self, reach: Reach) -> "Lead":
        """The lead of output that reads such rows with this reach."""
        if not isinstance(reach, Tumbling):
            return self if reach == Reach() else self.moved(reach.after)
        is_whole = self.windows is None or reach.holds_whole(self.windows)
        return Lead(reach, self.delay if is_whole else self.longest)

    def moved(self, by: timedelta) -> "Lead":
        """The lead of output that reads such rows up to `by` after its own time."""
        return Lead(delay=max(timedelta(0), self.longest + by))


@dataclass(frozen=True)
class Lookback(Reach):
    """Output at time t looks up facts in the input, from t - `before` to t. The input gives no rows of its own.

    A fact is dated by its row's event time, or by the last instant of the row's `lead`, since only then is all of it
    known.
    """

    is_endless: bool = False
    """Whether it looks back over all time."""

    lead: Lead = Lead()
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

    def first_whole(self, start: datetime) -> datetime:
        return shift(start, self.before + self.lead.longest)

    def facts_of(self, rows: Ranges) -> Ranges:
        """The dates of the facts that rows at these event times give."""
        return _shifted(self.lead.windows.needed(rows) if self.lead.windows else rows, self._delay)

    def rows_of(self, facts: Ranges) -> Ranges:
        dates = _shifted(facts, -self._delay)
        return self.lead.windows.affected(dates) if self.lead.windows else dates

    def known_until(self, watermark: datetime) -> datetime:
        """The date below which all facts have come."""
        if windows := self.lead.windows:
            watermark = shift(windows.first_whole(shift(watermark, TICK)), -TICK)
        return shift(watermark, self._delay)

    @property
    def _delay(self) -> timedelta:
        """From a row's time, or from the last instant of its window, to its fact's date."""
        return self.lead.delay - TICK if self.lead and not self.lead.windows else self.lead.delay


def _shifted(ranges: Ranges, by: timedelta) -> Ranges:
    return ranges.map(lambda r: (shift(r.start, by), shift(r.end, by)))
