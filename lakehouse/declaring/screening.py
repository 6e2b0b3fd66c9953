"""Applies expectations, and splits a batch into rows for the table and rows for its quarantine."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime
from functools import reduce
from typing import Any, Literal, NamedTuple

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.caching import cached_property
from lakehouse.column_names import DELETED, ORIGIN, REASON, RECORD, RETRY, ROW_KEY, quote
from lakehouse.declaring.fragments import require_repeatable_over, row_expression
from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.readers.quarantined import RETRY_COLUMN
from lakehouse.spark.columns import as_json, col, no_text, to_json
from lakehouse.spark.evaluation import Transform, built_once, coalesced, kept_on_disk, observed
from lakehouse.spark.fetching import Fetched, fetch, in_spark
from lakehouse.sql.clock import expression_at

ROWS = "_rows"
REJECTED = "_rejected"
_DIGEST = "_digest"

# The second query reads only the rows whose event time hashes like a rejected row's, unless such hashes are too many.
_MARKS, _MARK_VALUES, _MAX_MARKS = "_marks", 2**16, 2**13

_REJECTION = "_rejection"


@dataclass(frozen=True)
class Expectation:
    condition: str
    action: Literal["quarantine", "warn", "fail"] = "quarantine"
    name: str = ""
    spares_deletes: bool = False
    """A delete may have only its key, and must not be lost for that."""

    may_read_clock: bool = False

    def at(self, now: datetime) -> "Expectation":
        return self if self.may_read_clock else replace(self, condition=expression_at(self.condition, now))

    @property
    def violated(self) -> Column:
        """True where the condition is false or null."""
        is_violated = ~F.expr(self.condition).eqNullSafe(True)
        return is_violated & ~F.col(DELETED) if self.spares_deletes else is_violated


def warn(condition: str) -> Expectation:
    """An expectation whose violations are counted and kept in the table."""
    return Expectation(condition, "warn")


def fail(condition: str) -> Expectation:
    """An expectation whose violation fails the batch, so that nothing of it is published."""
    return Expectation(condition, "fail")


Expect = Mapping[str, str | Expectation]


def expectations(expect: Expect | None, *, on_arrival: bool = False) -> tuple[Expectation, ...]:
    """A verdict that is given once, `on_arrival`, or that changes no row, sees Spark's clock and not a recorded one."""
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
        may_read_clock = on_arrival or rule.action == "warn"
        row_expression(rule.condition, f"The expectation {name}", may_read_clock=may_read_clock)
        parsed.append(Expectation(rule.condition, rule.action, name, may_read_clock=may_read_clock))
    return tuple(parsed)


class _Judge(NamedTuple):
    """The expressions that apply a table's expectations."""

    apply: Transform
    passes: Column
    digest_of_row: Column
    counters: Sequence[Column]
    digest: Column
    flags: Sequence[str]


@built_once
def _judge(rules: Sequence[Expectation], can_retry: bool) -> _Judge:
    passes = F.col(REASON).isNull()
    flags = {f"_violates_{rule.name}": passes & rule.violated for rule in rules}
    steps = [flags] if rules else []
    if broken := [F.when(F.col(f"_violates_{r.name}"), r.name) for r in rules if r.action == "quarantine"]:
        steps.append({REASON: F.coalesce(F.col(REASON), F.nullif(F.concat_ws(", ", *broken), F.lit("")))})
    # A star is used because asking Spark for the column names would analyze the whole plan again.
    values = F.expr(f"struct(* EXCEPT ({RECORD}, {ORIGIN}{f', {RETRY}' * can_retry}))")
    digest = F.when(~passes, F.xxhash64(to_json(values))).alias(_DIGEST)
    counted = {ROWS: F.lit(True), REJECTED: ~passes} | {rule.name: F.col(f"_violates_{rule.name}") for rule in rules}
    return _Judge(
        apply=lambda frame: reduce(lambda rows, step: rows.withColumns(step), steps, frame),
        passes=passes,
        digest_of_row=digest,
        counters=[F.count_if(condition).alias(name) for name, condition in counted.items()],
        digest=F.sum(F.col(_DIGEST).cast("decimal(20,0)")).alias(_DIGEST),
        flags=list(flags),
    )


class Sorted(NamedTuple):
    """All the rows of a small batch."""

    accepted: Fetched
    rejected: Fetched | DataFrame
    counts: Mapping[str, int]


class Screened:
    """A frame in which bad rows have a `_reason`, a `_record` and an `_origin`, and may have a `_retry`.

    The counts are taken while `accepted` is written, so a clean batch is read only once. A second query finds the
    rejected rows. If the frame `is_costly`, that query reads only part of the input. Code that reads the clock may
    judge a row differently the second time, so both queries take a digest of the rows that they reject. If the digests
    differ, use `checkpointed`. A small batch needs none of that: `fetched` gives all its rows in one query.

    A rejected row whose `_record` is null gets the JSON of its columns `recorded`.

    `trace` gives an origin to the rejected rows that lack one. They have the quarantine's columns.

    `measures` are more aggregates to take with the counts. They see all rows, and the accepted ones have no `_reason`.
    """

    def __init__(
        self,
        frame: DataFrame,
        rules: Sequence[Expectation] = (),
        *,
        event_time: str | None,
        measures: Sequence[Column] = (),
        trace: Callable[[DataFrame], DataFrame] | None = None,
        recorded: Sequence[str] = (),
        can_retry: bool = False,
        is_costly: bool = False,
    ) -> None:
        for rule in rules:
            require_repeatable_over(frame, rule.condition, may_read_clock=rule.may_read_clock)
        self._judge, self._event_time, self._trace = _judge(tuple(rules), can_retry), event_time, trace
        self._rules, self._is_marked = rules, is_costly and bool(event_time)
        self._for_quarantine = _for_quarantine(event_time, can_retry, *recorded)
        self._frame, self._counters = self._judge.apply(frame), [*self._judge.counters, *measures]
        self._first, self._second = Observation(), Observation()
        self._settled_counts: Mapping[str, int] = {}
        self.can_fail = any(rule.action == "fail" for rule in rules)

    @property
    def schema(self) -> StructType:
        """That of the accepted rows."""
        return StructType([field for field in self._frame.schema if field.name not in self._labels])

    def fetched(self, max_rows: int, size: int) -> Sorted | None:
        """Returns None if the rows are too many or too large. `size` is the bytes of input that they come from."""
        rows = self._frame.observe(observation := Observation(), *self._counters)
        rows = rows.withColumn(_REJECTION, self._for_quarantine.as_struct).drop(*self._labels)
        if (found := fetch(coalesced(rows, size), max_rows)) is None:
            return None
        rejected = found.where(found.rows[_REJECTION].is_valid()).fields_of(_REJECTION)
        accepted = found.where(found.rows[_REJECTION].is_null()).without(_REJECTION)
        counts = _result(observation) or self.count_now()
        if self._trace and rejected.rows["origin"].null_count:
            return Sorted(accepted, self._trace(in_spark(rows.sparkSession, rejected)), counts)
        return Sorted(accepted, rejected, counts)

    def checkpointed(self) -> "Screened":
        """Returns a copy that judges each row once, and keeps the result in a Spark checkpoint for both queries."""
        return self._copy(self._frame.localCheckpoint())

    def settled(self) -> "Screened":
        """Returns a copy that has judged and counted its rows, so that its frames may be read in any order."""
        other = self.checkpointed()
        other._settled_counts = other.count_now()
        return other

    def on_disk(self) -> "Screened":
        """Returns a copy that judges many rows once. It keeps the text of the rejected ones alone."""
        labels = {name: F.when(~self._judge.passes, F.col(name)) for name in (RECORD, ORIGIN, RETRY)}
        return self._copy(kept_on_disk(self._frame.withColumns(labels)))

    def counted(self) -> "Screened":
        """Like `settled`, once a query has read all of `accepted`."""
        other = self._copy(self._frame)
        other._settled_counts = self.counts
        return other

    @property
    def failing(self) -> DataFrame:
        """The rejected rows, with those of their values that could be read."""
        return self._frame.where(~self._judge.passes)

    @cached_property
    def accepted(self) -> DataFrame:
        rows, metrics = self._frame, [*self._counters, self._judge.digest]
        if self._is_marked:
            metrics.append(F.expr(f"collect_set(if({REASON} IS NULL, NULL, {self._mark})) AS {_MARKS}"))
        if not self._settled_counts:
            rows = self._digested.observe(self._first, *metrics)
        return rows.where(self._judge.passes).drop(*self._labels, _DIGEST)

    @property
    def counts(self) -> Mapping[str, int]:
        """The numbers of rows, rejected rows and violations, and the measures. Ask only after writing `accepted`."""
        if self._settled_counts:
            return self._settled_counts
        values = _result(self._first).items()
        return {name: n for name, n in values if name not in (_MARKS, _DIGEST)} or self.count_now()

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
        """The rejected rows, in the quarantine's columns. Ask only after writing `accepted`."""
        rows = self._frame.where(~self._judge.passes) if self._settled_counts else self._found_again()
        rows = rows.select(*self._for_quarantine.columns)
        return self._trace(rows) if self._trace else rows

    def has_agreed(self, counts: Mapping[str, int]) -> bool:
        """Whether both queries rejected the same rows. Ask only after writing `rejected`, if there were any."""
        if self._settled_counts:
            return True
        first, second = _result(self._first), _result(self._second) if counts[REJECTED] else {}
        if not first:  # The first query observed nothing, which means that no row was accepted.
            return bool(second.get(ROWS, 0) == counts[ROWS])
        return (first[REJECTED], first[_DIGEST]) == (second.get(ROWS, 0), second.get(_DIGEST))

    @property
    def _mark(self) -> str:
        return f"pmod(xxhash64({quote(self._event_time or '')}), {_MARK_VALUES})"

    @property
    def _labels(self) -> list[str]:
        return [REASON, RECORD, ORIGIN, RETRY, *self._judge.flags]

    @property
    def _digested(self) -> DataFrame:
        return self._frame.select("*", self._judge.digest_of_row)

    def _found_again(self) -> DataFrame:
        rows = self._digested
        if 0 < len(marks := _result(self._first).get(_MARKS, ())) <= _MAX_MARKS:
            # Spark pushes this filter down to the scan. It is SQL text, since each literal would take a call to Java.
            rows = rows.where(f"{self._mark} IN ({', '.join(map(str, marks))})")
        return rows.where(~self._judge.passes).observe(self._second, F.count("*").alias(ROWS), self._judge.digest)

    def _copy(self, frame: DataFrame) -> "Screened":
        other = copy(self)
        vars(other).pop("accepted", None)
        other._frame, other._first, other._second = frame, Observation(), Observation()
        return other


class _Rejection(NamedTuple):
    columns: Sequence[Column]
    as_struct: Column
    """Null for an accepted row."""


@built_once
def _for_quarantine(event_time: str | None, can_retry: bool, *recorded: str) -> _Rejection:
    time = col(event_time) if event_time else F.lit(None).cast("timestamp")
    record = F.coalesce(F.col(RECORD), as_json(*recorded)) if recorded else F.col(RECORD)
    values = {"reason": F.col(REASON), "origin": F.col(ORIGIN), "record": record, "event_time": time}
    values |= {RETRY_COLUMN: F.col(RETRY)} if can_retry else {}
    columns = [value.alias(name) for name, value in values.items()]
    return _Rejection(columns, F.when(F.col(REASON).isNotNull(), F.struct(*columns)))


def judged(
    rows: DataFrame, rules: Sequence[Expectation], origin: str, event_time: str | None, key: Sequence[str] | None = None
) -> Screened:
    """Applies expectations to computed rows. With a `key`, even an empty one, a rejected row says what its key is."""
    own = [name for name in rows.columns if name != ROW_KEY]
    labels = {REASON: no_text(), ORIGIN: F.lit(origin), RECORD: no_text()}
    labels |= {} if key is None else {RETRY: as_json(*key) if key else F.lit("{}")}
    return Screened(rows.withColumns(labels), rules, event_time=event_time, recorded=own, can_retry=key is not None)


def _result(observation: Observation) -> Mapping[str, Any]:
    return values if (values := observed(observation)).get(ROWS) else {}
