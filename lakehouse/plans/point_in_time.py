"""What an as-of join and a trailing window share: each row looks up what was known of its key at its time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.reach import Lead, Lookback
from lakehouse.planning.summaries import Summary, Tiles, is_worth_storing
from lakehouse.planning.times import micros, show_duration
from lakehouse.plans.pairs import Paired
from lakehouse.plans.roots import Naming


@dataclass(frozen=True, eq=False, kw_only=True)
class PointInTime(Paired):
    ways: Sequence[Summary]
    """How it reads the past. Windows that are too short for tiles only ever read rows."""

    @property
    def summaries(self) -> Sequence[Summary]:
        return [way for way in self.ways if not isinstance(way, Tiles) or is_worth_storing(way)]

    @property
    def lookbacks(self) -> Mapping[str, Lookback]:
        return {alias: scan.reach for alias, scan in self.scans.items() if isinstance(scan.reach, Lookback)}

    @property
    def summarized(self) -> Sequence[str]:
        return list(self.lookbacks)

    def written(self, ranges: Ranges, watermarks: Watermarks) -> Ranges:
        """The part of `ranges` in which rows are written once the inputs have these watermarks."""
        return ranges

    def times_to_read(self, alias: str, dates: Ranges) -> Ranges:
        """The event times of the rows that give the facts of these dates."""
        return self.lookbacks[alias].rows_of(dates)

    @property
    def remark(self) -> str:
        leads = ((self.scans[alias].table.name, reach.lead) for alias, reach in self.lookbacks.items())
        return "".join(f" A row of {name} counts from {_known_from(lead)}." for name, lead in leads)

    def leads_shape(self, named: Naming) -> list[tuple[object, ...]]:
        leads = ((named(self.scans[alias].table), reach.lead) for alias, reach in self.lookbacks.items())
        return sorted((n, micros(x.longest), micros(x.delay), x.windows and x.windows.zone) for n, x in leads)


def _known_from(lead: Lead) -> str:
    start = f"the end of its window of {show_duration(lead.windows.after)}" if lead.windows else "its event time"
    return f"{show_duration(lead.delay)} after {start}" if lead.delay else start
