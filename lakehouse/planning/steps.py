"""Steps: what a run does next, as plain values. Runs execute them, and `status`, dry runs and sensors print them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from lakehouse.planning.ranges import NOTHING, Ranges


@dataclass(frozen=True)
class Step:
    table: str
    action: str
    """Tells the table's family what to do, such as "ingest" or "rebuild"."""

    cause: str
    """Why it is due, in words that complete "a run for", such as "3 new files"."""

    inputs: Mapping[str, object] = field(default_factory=dict)
    """Where each input is read up to: a snapshot, or a reader's cursor."""

    ranges: Ranges = NOTHING
    """The event times to compute, where they are known beforehand."""

    size: int | None = None
    """The stored bytes that it reads. None if metadata does not tell."""

    role: Literal["live", "history", "preparation"] = "live"
    """A live step takes new data in. Rebuilds wait for a history step. A preparation makes way for another step."""

    plan: Any = field(default=None, compare=False, repr=False)
    """Anything else that the family worked out while planning and needs in order to run the step."""


@dataclass(frozen=True)
class Due:
    """A table's next step, or why it has none."""

    step: Step | None = None
    waits_for: str = ""
    """Set if something other than new data must come first."""

    is_claimed: bool = False
    """Whether the step must wait until another run's claim has ended."""

    is_polled: bool = False
    """Whether the answer can change without any commit, as it does when a file lands."""

    wakes_at: datetime | None = None
    """When the clock will give it a step."""

    fault: Exception | None = None
    """What must fail the run, though the table and its readers go on."""
