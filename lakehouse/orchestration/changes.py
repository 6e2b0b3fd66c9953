"""What has happened to a table since it was last reported. Any number of commits add up to one such value."""

from collections import Counter
from dataclasses import dataclass, field

from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.writing.batch import Commit


@dataclass
class Screening:
    """The quarantine and expectation counts of several batches, summed so that a clean one cannot hide a bad one."""

    counts: Counter[str] = field(default_factory=Counter)
    quarantined: int = 0
    fault: str = ""

    def add(self, other: "Screening") -> None:
        self.counts.update(other.counts)
        self.quarantined += other.quarantined
        self.fault = other.fault or self.fault


@dataclass
class Changes:
    has_commits: bool = False
    ranges: Ranges = NOTHING
    """The event times whose rows have changed."""

    midway: Ranges = NOTHING
    """The part of `ranges` that was committed while more was pending."""

    written: int = 0
    seconds: float = 0.0
    """The time taken by the last batch only. `written` and `read` are also of that batch alone."""

    read: str = ""
    screening: Screening = field(default_factory=Screening)
    progress: str = ""
    """How much is left of the rebuild that the last slice belonged to."""

    failure: str | None = None
    """The cause of a failed attempt, unless the table has recovered since."""

    has_recovered: bool = False

    def add(self, commit: Commit) -> None:
        record = commit.state.progress
        self.has_commits, self.written, self.seconds = True, commit.written, commit.seconds
        self.read = commit.read
        self.ranges |= record.changed
        self.midway |= record.changed if record.pending else NOTHING
        self.screening.add(Screening(Counter(commit.counts), commit.quarantined, commit.fault))
