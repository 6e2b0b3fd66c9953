"""The progress record: all the state that a table has, carried by each of its commits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

from lakehouse.planning.ranges import NOTHING, Grain, Ranges

Operation = Literal["create", "advance", "rebuild"]

# Keeps the record small. Beyond this, the nearest pending ranges are merged.
MAX_PENDING_RANGES = 48


@dataclass(frozen=True)
class Position:
    """An input as it stood when it was last consumed."""

    uuid: str
    snapshot: int | None
    watermark: datetime | None = None
    pending: Ranges = NOTHING


@dataclass(frozen=True)
class Progress:
    """Outside `pending`, the table equals its batch query over `inputs`."""

    version: int
    shape: str
    """A digest of the settings that give stored rows their meaning."""

    inputs: Mapping[str, Position] = field(default_factory=dict)
    lookups: Mapping[str, int | None] = field(default_factory=dict)
    cursor: Mapping[str, Any] = field(default_factory=dict)
    """Where a source's reader stands. Only the reader looks inside."""

    backlog_end: int | None = None
    """Set while a source works through a backlog, in its reader's order of arrival."""

    sides: Mapping[str, str] = field(default_factory=dict)
    """For the quarantine and the ledger, the last batch that belongs in each."""

    watermark: datetime | None = None
    latest: datetime | None = None
    """The greatest event time ever written."""

    floor: datetime | None = None
    pending: Ranges = NOTHING
    unbuilt: Ranges = NOTHING
    """The part of `pending` that is still to be built for the first time. It holds the watermark."""

    stale: Ranges = NOTHING
    """Written while a lookup was at another snapshot."""

    late_rows: int = 0

    # The rest describes this one commit.
    batch: str = ""
    operation: Operation = "create"
    changed: Ranges = NOTHING
    marked: Ranges = NOTHING
    """Made pending by this commit, even if pending before: a rebuild under way may not clear it."""

    @property
    def kept(self) -> Ranges:
        """The event times that the table holds."""
        return Ranges.between(self.floor, None)

    def next(self, operation: Operation) -> Progress:
        return replace(self, batch="", operation=operation, changed=NOTHING, marked=NOTHING)

    def mark(self, ranges: Ranges, grain: Grain, *, unbuilt: bool = False) -> Progress:
        """Make the partitions of `ranges` pending."""
        marks = grain.cover(ranges & self.kept)
        if not marks:
            return self
        pending = (self.pending | marks).at_most(MAX_PENDING_RANGES)
        return replace(
            self,
            pending=pending,
            marked=(self.marked | marks).at_most(MAX_PENDING_RANGES) & pending,
            unbuilt=(self.unbuilt | marks).at_most(MAX_PENDING_RANGES) & pending if unbuilt else self.unbuilt,
        )
