"""The top of a table's plan. Beside its rows, it tells what they mean and when they are written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Protocol, Self

from lakehouse.planning.advance import Advance, Mark
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.progress import LATE_ROWS
from lakehouse.planning.ranges import NOTHING, Grain, Ranges
from lakehouse.planning.reach import Reach
from lakehouse.planning.summaries import Summary
from lakehouse.planning.times import EARLIEST
from lakehouse.plans.nodes import Node, Scan


class Relation(Protocol):
    """What a plan knows of a table that it reads."""

    @property
    def name(self) -> str: ...

    @property
    def event_time(self) -> str | None: ...


Naming = Callable[[Relation], str]

RESULT = ""
"""Stands for a plan's own rows, where an input's name may."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TableScan(Scan):
    table: Relation
    reach: Reach

    @property
    def time(self) -> str:
        assert self.table.event_time is not None
        return self.table.event_time


@dataclass(frozen=True, eq=False, kw_only=True)
class Root(Node):
    scans: Mapping[str, TableScan] = field(default_factory=dict)

    @property
    def children(self) -> Sequence[Node]:
        return list(self.scans.values())

    @property
    def conditions(self) -> Mapping[str, Sequence[str]]:
        """The user's SQL expressions that it computes for each row of an input, or of its `RESULT`."""
        return {}

    def at(self, now: datetime) -> Self:
        """A copy in whose `conditions` that time stands in place of the clock."""
        return self

    def sees(self, input_: str, column: str) -> bool:
        """Whether a batch reads this column of an input."""
        return True

    def shape(self, named: Naming) -> dict[str, object]:
        """The settings that give stored rows their meaning, by their names in a message. Their order counts."""
        return {}

    @property
    def remark(self) -> str:
        """What `lakehouse explain` says of it, beyond what it says of all tables of its kind."""
        return ""


class Mode(Enum):
    APPEND = auto()
    """New input only adds rows."""

    COMPARE = auto()
    """A row depends only on input at its own time, so those times are computed with and without the new rows."""

    REPLACE = auto()
    """Rows sum up windows, and the touched ones are written again."""

    HOLD = auto()
    """Rows wait until their input is complete, since they would often have to be taken back."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TimedRoot(Root):
    """Its rows for a time depend only on the input rows within reach of that time."""

    event_time: str
    mode: Mode = Mode.APPEND

    def decided(self, watermarks: Watermarks) -> Ranges:
        """The event times for which all input has come."""
        ends = (scan.reach.settled(watermarks[scan.table.name] or EARLIEST) for scan in self.scans.values())
        return Ranges.between(None, min(ends))

    def released(self, before: Watermarks, after: Watermarks) -> Ranges:
        """The event times at which rows may become decided just because the watermarks have moved."""
        return self.decided(after) - self.decided(before) if self.mode is Mode.HOLD else NOTHING

    def narrow(self, plan: Advance, before: Watermarks, grain: Grain) -> Advance:
        """Rows that are held are computed once. New input for times that were already decided makes those pending."""
        if self.mode is not Mode.HOLD:
            return plan
        outdated = grain.cover(plan.affected & self.decided(before))
        compute = (plan.compute & self.released(before, plan.watermarks)) - outdated
        return replace(plan, compute=compute, marks=[*plan.marks, Mark(outdated, LATE_ROWS)])

    @property
    def horizon(self) -> timedelta:
        """How far its inputs' watermarks must pass their last row for all its rows to be decided."""
        reaches = [scan.reach for scan in self.scans.values()]
        return max(reach.before + reach.after if self.mode is Mode.HOLD else reach.after for reach in reaches)

    @property
    def held_back(self) -> Sequence[str]:
        """The inputs whose rows wait for a watermark."""
        return list(self.scans)

    @property
    def deciding(self) -> Sequence[str]:
        """The inputs whose watermarks the rows of `held_back` wait for."""
        return list(self.scans)

    @property
    def builds_on_stored_rows(self) -> bool:
        """Whether a live batch reads the table's own rows, and not its inputs' old ones."""
        return False

    @property
    def summaries(self) -> Sequence[Summary]:
        """What it may store of its inputs' past."""
        return ()

    @property
    def summarized(self) -> Sequence[str]:
        """The inputs that its summaries are of."""
        return list(self.scans)

    @property
    def sketches(self) -> Sequence[str]:
        """The columns that are not stored, and by which `verify` tells how far an estimate may be off."""
        return ()

    def origins(self, columns: Mapping[str, Sequence[str]]) -> Mapping[str, tuple[str, str]]:
        """For a join whose inputs have these `columns`: the input of each of its own, and the name there."""
        return {}
