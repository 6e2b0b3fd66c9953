"""A user's function, with the contract that says which input rows its result may depend on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lakehouse.column_names import ADDED_COLUMNS, ROW_KEY, SEQUENCE
from lakehouse.contracts.findings import Finding
from lakehouse.contracts.keys import check_keys
from lakehouse.contracts.operators import Plan
from lakehouse.contracts.rows import check_rows
from lakehouse.contracts.times import EventTime, check_times
from lakehouse.planning.reach import Reach
from lakehouse.planning.times import micros
from lakehouse.plans.roots import Mode, Naming, Root, TimedRoot


@dataclass(frozen=True, eq=False, kw_only=True)
class Apply(Root):
    """By itself it is the `parse` of a source, which treats each row alone."""

    function: Callable[..., Any]
    lookups: Sequence[str] = ()
    """The inputs that it takes whole."""

    event_time: str | None = None

    @property
    def contract(self) -> str:
        """The rule that the function must follow, for an error message."""
        return ""

    def breaches(self, plan: Plan) -> Iterable[Finding]:
        """Finds what breaks the contract, in Spark's plan of the function."""
        return check_rows(plan, [])


@dataclass(frozen=True, eq=False, kw_only=True)
class ByRow(TimedRoot, Apply):
    dedupe_by: Sequence[str]
    is_in_ingestion_order: bool
    """Whether a row that is appended later always has a greater `_sequence`, if it has one."""

    @property
    def contract(self) -> str:
        return (
            "A by_row function must treat each row alone, give the same every time and keep the event time. "
            "For windows, ranks and aggregates use lh.by_time or lh.by_key."
        )

    def breaches(self, plan: Plan) -> Iterable[Finding]:
        deduplicated = [*self.dedupe_by, self.event_time] if self.dedupe_by else []
        return check_rows(plan, [[SEQUENCE], deduplicated], self.event_time)


@dataclass(frozen=True, eq=False, kw_only=True)
class ByChangedRow(Apply):
    """Over a table whose rows change, each row keeps the key of the one that it came from, in `_row_key`."""

    input_key: Sequence[str]
    """If the input has none, all its columns serve."""

    @property
    def contract(self) -> str:
        return "A by_row function must treat each row alone. For windows, ranks and aggregates use lh.by_key."

    def breaches(self, plan: Plan) -> Iterable[Finding]:
        return check_rows(plan, [self.input_key, [ROW_KEY]])

    def shape(self, named: Naming) -> dict[str, object]:
        return {"input's key": list(self.input_key), "event_time": self.event_time}


@dataclass(frozen=True, eq=False, kw_only=True)
class ByKey(Apply):
    by: Sequence[str]
    unique_keys: Mapping[str, Sequence[str]]
    """For some inputs, the columns in which no two of their rows are equal."""

    def sees(self, input_: str, column: str) -> bool:
        return column not in ADDED_COLUMNS or column in self.by

    @property
    def contract(self) -> str:
        return (
            f"The rows for a key may depend only on input rows with the same {', '.join(self.by)}, and must keep it. "
            "Group, join and partition windows by the key."
        )

    def breaches(self, plan: Plan) -> Iterable[Finding]:
        return check_keys(plan, self.by, self.unique_keys)

    def shape(self, named: Naming) -> dict[str, object]:
        return {"key": sorted(self.by), **({"event_time": self.event_time} if self.event_time else {})}


@dataclass(frozen=True, eq=False, kw_only=True)
class ByTime(TimedRoot, Apply):
    reach: Reach
    times: Mapping[str, EventTime]
    mode: Mode = Mode.HOLD

    @property
    def contract(self) -> str:
        return (
            "A row at time t may depend only on input from `before` t to `after` t. "
            "Widen before= or after=, or bound how far the code looks."
        )

    def breaches(self, plan: Plan) -> Iterable[Finding]:
        return check_times(plan, self.reach, self.times, self.event_time)

    def shape(self, named: Naming) -> dict[str, object]:
        return {"before": micros(self.reach.before), "after": micros(self.reach.after)}
