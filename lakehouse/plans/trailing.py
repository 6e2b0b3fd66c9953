"""Metrics over the time just before each row, or before each step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

from lakehouse.planning.advance import Advance
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Grain, Ranges
from lakehouse.planning.reach import Tumbling
from lakehouse.planning.times import EARLIEST, TICK, micros, shift
from lakehouse.plans.metrics import Metric, Percentile, sketch_of
from lakehouse.plans.pairs import LEFT
from lakehouse.plans.point_in_time import PointInTime
from lakehouse.plans.roots import Naming

WINDOW_END = "window_end"


class Steps(NamedTuple):
    """The regular times at which a trailing window without a left input has its rows."""

    length: timedelta
    lifetime: timedelta | None
    """For how long after an event its key has rows. None for ever."""

    def spanning(self, ranges: Ranges) -> Ranges:
        """Narrows each range to its first and its last step."""
        steps = Tumbling(after=self.length)
        return ranges.map(lambda r: (steps.first_whole(r.start), shift(steps.start_of(shift(r.end, -TICK)), TICK)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Trailing(PointInTime):
    metrics: Mapping[str, Metric]
    lengths: Sequence[timedelta]
    added: Mapping[str, tuple[str, int]]
    """For each column that it adds, the metric and the index of the window."""

    steps: Steps | None

    @property
    def horizon(self) -> timedelta:
        return self.steps.length if self.steps else timedelta(0)

    @property
    def held_back(self) -> Sequence[str]:
        return [] if self.steps else [LEFT]

    @property
    def deciding(self) -> Sequence[str]:
        return list(self.lookbacks)

    @property
    def sketches(self) -> Sequence[str]:
        added = self.added.items()
        return [sketch_of(column) for column, (name, _) in added if isinstance(self.metrics[name], Percentile)]

    def decided(self, watermarks: Watermarks) -> Ranges:
        known = (reach.known_until(watermarks[name] or EARLIEST) for name, reach in self.lookbacks.items())
        return Ranges.between(None, shift(min(known), TICK))

    def written(self, ranges: Ranges, watermarks: Watermarks) -> Ranges:
        ranges &= self.decided(watermarks)
        return self.steps.spanning(ranges) if self.steps else ranges

    def released(self, before: Watermarks, after: Watermarks) -> Ranges:
        return self.written(ALL_TIME - self.decided(before), after)

    def narrow(self, plan: Advance, before: Watermarks, grain: Grain) -> Advance:
        return replace(plan, compute=self.written(plan.compute, plan.watermarks))

    def shape(self, named: Naming) -> dict[str, object]:
        columns = sorted(
            (c, micros(self.lengths[i]), *self.metrics[name].shape(named)) for c, (name, i) in self.added.items()
        )
        at = (micros(self.steps.length), not self.steps.lifetime) if self.steps else named(self.scans[LEFT].table)
        keys = list(zip(self.left_key, self.right_key, strict=True))
        return {"first table or step": at, "key": keys, "metrics": columns, "inputs' delays": self.leads_shape(named)}
