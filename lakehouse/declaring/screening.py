"""Expectations, and the parting of a batch into rows for the table and rows for its quarantine."""

import logging
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Literal, cast

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.logs import logged
from lakehouse.readers.quarantined import RETRY_COLUMN
from lakehouse.spark.columns import ORIGIN, REASON, RECORD, RETRY, col, to_json

ROWS = "_rows"
REJECTED = "_rejected"
LATE = "_late"
_DIGEST = "_digest"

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

    The counts are taken while `accepted` is written, so a clean batch is read only once. A second query finds the
    rejected rows, from only a part of the input if the frame `is_costly`. Code that reads the clock may then judge
    a row anew, so both queries take a digest of the rows that they reject. If those differ, use `checkpointed`.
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
        self._passes = passes = F.col(REASON).isNull()
        self._flags = {f"_violates_{rule.name}": passes & rule.violated for rule in rules}
        broken = [F.when(F.col(f"_violates_{r.name}"), r.name) for r in rules if r.action == "quarantine"]
        if rules:
            frame = frame.withColumns(self._flags)
        if broken:
            frame = frame.withColumn(REASON, F.coalesce(F.col(REASON), F.nullif(F.concat_ws(", ", *broken), F.lit(""))))
        # By a star, since asking Spark for the columns would take another analysis of the whole plan.
        values = F.expr(f"struct(* EXCEPT ({RECORD}, {ORIGIN}{f', {RETRY}' * can_retry}))")
        frame = frame.select("*", F.when(~passes, F.xxhash64(to_json(values))).alias(_DIGEST))
        self._digest = F.sum(F.col(_DIGEST).cast("decimal(20,0)")).alias(_DIGEST)
        counted = {rule.name: F.col(f"_violates_{rule.name}") for rule in rules}
        counted |= {ROWS: F.lit(True), REJECTED: ~passes} | ({} if late is None else {LATE: passes & late})

        self._event_time, self._trace, self._rules, self._can_retry = event_time, trace, rules, can_retry
        self._counters = [F.count_if(condition).alias(name) for name, condition in counted.items()]
        self._mark = F.pmod(F.xxhash64(col(event_time)), F.lit(_MARK_VALUES)) if is_costly and event_time else None
        self._observe(frame)

    def checkpointed(self) -> "Screened":
        """The same, with each row judged once and kept by Spark for both queries."""
        kept = copy(self)
        kept._observe(self._frame.localCheckpoint())
        return kept

    @property
    def counts(self) -> Mapping[str, int]:
        """Rows, rejected rows, late rows and each rule's violations. Ask only after writing `accepted`."""
        return {
            name: n for name, n in _result(self._first).items() if name not in (_MARKS, _DIGEST)
        } or self.count_now()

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
        """As quarantine rows. Ask only after writing `accepted`."""
        rows = self._frame
        if 0 < len(marks := _result(self._first).get(_MARKS, ())) <= _MAX_MARKS:
            # Spark moves this filter down to the scan. As text, since each literal would be a call to Java.
            rows = rows.withColumn(_MARKS, cast(Column, self._mark)).where(
                f"{_MARKS} IN ({', '.join(map(str, marks))})"
            )
        rows = rows.where(~self._passes).observe(self._second, F.count("*").alias(ROWS), self._digest)
        rows = self._trace(rows) if self._trace else rows
        time = col(self._event_time) if self._event_time else F.lit(None).cast("timestamp")
        columns = {"reason": F.col(REASON), "origin": F.col(ORIGIN), "record": F.col(RECORD), "event_time": time}
        columns |= {RETRY_COLUMN: F.col(RETRY)} if self._can_retry else {}
        return rows.select(*(value.alias(name) for name, value in columns.items()))

    def has_agreed(self, counts: Mapping[str, int]) -> bool:
        """Whether the queries have parted the rows alike. Ask only after writing `rejected`, if there were any."""
        first, second = _result(self._first), _result(self._second) if counts[REJECTED] else {}
        if not first:  # no row was accepted
            return bool(second.get(ROWS, 0) == counts[ROWS])
        return (first[REJECTED], first[_DIGEST]) == (second.get(ROWS, 0), second.get(_DIGEST))

    def _observe(self, frame: DataFrame) -> None:
        self._frame, self._first, self._second = frame, Observation(), Observation()
        marks = [] if self._mark is None else [F.collect_set(F.when(~self._passes, self._mark)).alias(_MARKS)]
        observed = frame.observe(self._first, *self._counters, self._digest, *marks)
        self.accepted = observed.where(self._passes).drop(REASON, RECORD, ORIGIN, RETRY, _DIGEST, *self._flags)


def _result(observation: Observation) -> Mapping[str, Any]:
    """Empty if Spark has dropped the observation, as it does with a stage that it optimizes away."""
    with logged("Observing a batch", logging.DEBUG):
        return observed if (observed := observation.get).get(ROWS) else {}
    return {}
