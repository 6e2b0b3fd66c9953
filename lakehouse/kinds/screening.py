"""Expectations, and the parting of a batch into rows for the table and rows for its quarantine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, cast

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.readers.quarantined import RETRY_COLUMN
from lakehouse.spark.columns import ORIGIN, REASON, RECORD, RETRY, col

ROWS = "_rows"
REJECTED = "_rejected"
LATE = "_late"

# Rejected rows are found again by a hash of their event time, unless there are too many for that to help.
_MARKS, _MARK_VALUES, _MAX_MARKS = "_marks", 2**16, 2**13


@dataclass(frozen=True)
class Expectation:
    condition: str
    action: Literal["quarantine", "warn", "fail"] = "quarantine"
    name: str = ""

    @property
    def violated(self) -> Column:
        """True where the condition is false or null."""
        return ~F.expr(self.condition).eqNullSafe(True)


def warn(condition: str) -> Expectation:
    """An expectation whose violations are counted and kept in the table."""
    return Expectation(condition, "warn")


def fail(condition: str) -> Expectation:
    """An expectation whose violation fails the batch, so that nothing of it is published."""
    return Expectation(condition, "fail")


Expect = Mapping[str, str | Expectation]


def expectations(expect: Expect | None) -> tuple[Expectation, ...]:
    example = 'Write it as {"has_id": "id IS NOT NULL"}'
    if not isinstance(expect, Mapping | None):
        raise DeclarationError(f"expect is {expect!r}. {example}.")
    parsed = []
    for name, value in (expect or {}).items():
        rule = value if isinstance(value, Expectation) else Expectation(value)
        if not isinstance(rule.condition, str) or not rule.condition.strip():
            raise DeclarationError(f"The expectation {name} is {rule.condition!r}, not SQL. {example}.")
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or name.startswith("_"):
            raise DeclarationError(
                f"An expectation is named {name!r}. Use letters, digits and underscores, a letter first."
            )
        parsed.append(Expectation(rule.condition, rule.action, name))
    return tuple(parsed)


class Screened:
    """A frame in which bad rows have a `_reason`, a `_record` and an `_origin`, and may have a `_retry`.

    The counts are taken while `accepted` is written, so a clean batch is read only once. If the frame
    `is_costly` and its event times are fixed, its rejected rows are computed from only a part of its input.
    """

    def __init__(
        self,
        frame: DataFrame,
        rules: Sequence[Expectation] = (),
        *,
        event_time: str | None,
        late: Column | None = None,
        trace: Callable[[DataFrame], DataFrame] | None = None,
        can_retry: bool = False,
        is_costly: bool = False,
    ) -> None:
        readable = F.col(REASON).isNull()
        flags = {f"_violates_{rule.name}": readable & rule.violated for rule in rules}
        broken = [F.when(F.col(f"_violates_{r.name}"), r.name) for r in rules if r.action == "quarantine"]
        if flags:
            frame = frame.withColumns(flags)
        if broken:
            frame = frame.withColumn(REASON, F.coalesce(F.col(REASON), F.nullif(F.concat_ws(", ", *broken), F.lit(""))))
        counted = {rule.name: F.col(f"_violates_{rule.name}") for rule in rules}
        counted |= {ROWS: F.lit(True), REJECTED: ~readable} | ({} if late is None else {LATE: readable & late})

        self._frame, self._event_time, self._trace, self._rules = frame, event_time, trace, rules
        self._can_retry = can_retry
        self._counters = [F.count_if(condition).alias(name) for name, condition in counted.items()]
        self._observation = Observation()
        self._mark = F.pmod(F.xxhash64(col(event_time)), F.lit(_MARK_VALUES)) if is_costly and event_time else None
        marks = [] if self._mark is None else [F.collect_set(F.when(~readable, self._mark)).alias(_MARKS)]
        observed = frame.observe(self._observation, *self._counters, *marks)
        self.accepted = observed.where(readable).drop(REASON, RECORD, ORIGIN, RETRY, *flags)

    @cached_property
    def counts(self) -> Mapping[str, int]:
        """Rows, rejected rows, late rows and each rule's violations. Ask only after writing `accepted`."""
        return {name: n for name, n in self._observed.items() if name != _MARKS} or self.count_now()

    @cached_property
    def _observed(self) -> Mapping[str, Any]:
        try:
            observed = self._observation.get
        except Exception:  # Spark drops the observation of a stage that it optimizes away
            return {}
        return observed if observed.get(ROWS) else {}

    def count_now(self) -> Mapping[str, int]:
        return self._frame.agg(*self._counters).collect()[0].asDict()

    def require_no_failure(self, counts: Mapping[str, int]) -> None:
        for rule in self._rules:
            if rule.action == "fail" and counts[rule.name]:
                raise LakehouseError(
                    f"{counts[rule.name]:,} of the batch's rows broke the expectation {rule.name} ({rule.condition}). "
                    "Nothing was published. Fix the input, or drop lh.fail to quarantine such rows."
                )

    @property
    def rejected(self) -> DataFrame:
        return self._as_quarantined(self._frame)

    @property
    def rejected_as_counted(self) -> DataFrame:
        """The same rows, sooner. Ask only after writing `accepted`."""
        if not 0 < len(marks := self._observed.get(_MARKS, ())) <= _MAX_MARKS:
            return self.rejected
        # Spark moves this filter down to the scan. As text, since each literal would be a call to Java.
        marked = self._frame.withColumn(_MARKS, cast(Column, self._mark))
        return self._as_quarantined(marked.where(f"{_MARKS} IN ({', '.join(map(str, marks))})"))

    def _as_quarantined(self, frame: DataFrame) -> DataFrame:
        rows = frame.where(F.col(REASON).isNotNull())
        rows = self._trace(rows) if self._trace else rows
        time = col(self._event_time) if self._event_time else F.lit(None).cast("timestamp")
        columns = {"reason": F.col(REASON), "origin": F.col(ORIGIN), "record": F.col(RECORD), "event_time": time}
        columns |= {RETRY_COLUMN: F.col(RETRY)} if self._can_retry else {}
        return rows.select(*(value.alias(name) for name, value in columns.items()))
