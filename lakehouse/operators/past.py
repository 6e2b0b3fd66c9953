"""How an operator reads its inputs' past: as rows, or as the summaries that stand in for them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import singledispatch

from pyspark.sql import DataFrame

from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.summaries import Summary
from lakehouse.plans.roots import TimedRoot

Read = Callable[[str, Ranges], DataFrame]


@dataclass(frozen=True)
class Past:
    rows: Read
    """Reads an input. It gives all rows at these event times, and maybe others."""

    stored: Mapping[str, Ranges] = field(default_factory=dict)
    """The periods that each side table holds."""

    side: Read | None = None
    tasks: int | None = None
    """Among how many tasks to sort what the step reads. By default Spark decides."""

    is_worth_probing: bool = False
    """Whether the step has few keys and reads many rows, so that it pays to pick out those keys first."""

    gathers_summaries: bool = False
    """Whether many tasks read the summaries, of which one task can take those that are picked out."""

    def for_output(self, summary: Summary, output: Ranges) -> tuple[Ranges, DataFrame | None]:
        """The times at which to read rows in order to compute `output`, and the summaries of the other times."""
        rows, periods = summary.reading(output, self.stored.get(summary.side, NOTHING))
        return rows, self._summaries(summary, periods)

    def for_making(self, summary: Summary, periods: Ranges) -> tuple[Ranges, DataFrame | None]:
        rows, earlier = summary.making(periods, self.stored.get(summary.side, NOTHING))
        return rows, self._summaries(summary, earlier)

    def by_key(self, rows: DataFrame, keys: Sequence[str]) -> DataFrame:
        """Brings the rows of each key into one task."""
        if self.tasks is None:
            return rows.repartition(*keys)
        return rows.coalesce(1) if self.tasks == 1 else rows.repartition(self.tasks, *keys)

    def _summaries(self, summary: Summary, periods: Ranges) -> DataFrame | None:
        return self.side(summary.side, periods) if periods and self.side else None


@singledispatch
def summarize(root: TimedRoot, summary: Summary, past: Past, periods: Ranges) -> DataFrame:
    """Makes the summaries of these periods. Each row has the start of its own as `PERIOD`."""
    raise TypeError(f"{type(root).__name__} has no summaries")
