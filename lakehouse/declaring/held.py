"""Timed tables that write a row once, when the watermarks have passed all that it can depend on."""

from abc import ABC
from dataclasses import dataclass, replace
from datetime import timedelta

from lakehouse.declaring.table import Delta, Output, Timed
from lakehouse.planning.advance import Advance, Mark
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.progress import LATE_ROWS
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.times import EARLIEST
from lakehouse.spark.columns import union


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Held(Timed, ABC):
    """A subclass's `batch` gives only the rows that are `decided`."""

    def on_append(self, delta: Delta) -> Output:
        frames = {
            alias: union([rows, delta.new[alias]]) if alias in delta.new else rows for alias, rows in delta.old.items()
        }
        return self.batch({**frames, **delta.lookups}, delta.watermarks, delta.ranges)

    def released(self, before: Watermarks, after: Watermarks) -> Ranges:
        return self.decided(after) - self.decided(before)

    def narrow(self, plan: Advance, before: Watermarks) -> Advance:
        """Computes only newly decided times. New rows that affect times already decided make those pending."""
        outdated = self.grain.cover(plan.affected & self.decided(before))
        compute = (plan.compute & self.released(before, plan.watermarks)) - outdated
        return replace(plan, compute=compute, marks=[*plan.marks, Mark(outdated, LATE_ROWS)])

    @property
    def horizon(self) -> timedelta:
        return max(reach.before + reach.after for _, reach in self.inputs.values())

    def decided(self, watermarks: Watermarks) -> Ranges:
        ends = (reach.settled(watermarks[read.name] or EARLIEST) for read, reach in self.inputs.values())
        return Ranges.between(None, min(ends))
