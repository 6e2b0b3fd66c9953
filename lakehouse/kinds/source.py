"""`lh.source`: events from files or Kafka, appended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Literal, Unpack

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.column_names import CHANGED_AT, DELETED, REASON, SOURCE_FILE
from lakehouse.declaring.code.user_code import require_event_time
from lakehouse.declaring.options import Options, choice, common, declaring, optional_duration
from lakehouse.declaring.screening import Expect, Screened
from lakehouse.declaring.sources.ingested import (
    LATE,
    LATEST_IN,
    Ingested,
    Intake,
    Parse,
    declared_types,
    reading,
    require_declared,
    require_undeclared,
)
from lakehouse.declaring.table import Output, Table
from lakehouse.errors import DeclarationError
from lakehouse.operators.folds import closings
from lakehouse.planning.ranges import Grain
from lakehouse.planning.times import EARLIEST, Duration, parse_duration, to_micros
from lakehouse.readers.changes import debezium
from lakehouse.readers.reader import Reader
from lakehouse.readers.values.fields import Request
from lakehouse.spark.columns import col, instant, steady_instant
from lakehouse.spark.evaluation import built_once

_FLATTENED = "debezium-flattened"


def source(
    name: str,
    reader: Reader,
    *,
    schema: str | StructType,
    event_time: str | None = None,
    watermark_delay: Duration = "0s",
    idle_after: Duration | None = None,
    parse: Parse | None = None,
    expect: Expect | None = None,
    max_future: Duration = "1d",
    envelope: Literal["debezium", "debezium-flattened"] | None = None,
    truncates: Literal["apply", "stop", "quarantine"] = "apply",
    unchecked: bool = False,
    **options: Unpack[Options],
) -> Table:
    """A table of events. Each file or message is read once; a row that cannot be read goes to quarantine.

    Args:
        name: "namespace.table".
        reader: `lh.Files` or `lh.Kafka`.
        schema: The input's columns, as Spark DDL. Other fields are kept in `_rescued`.
        event_time: The timestamp column that says when a row happened. With an envelope, by default `_changed_at`.
        watermark_delay: How far behind the greatest event time a row may come without being late.
        idle_after: After this long without a new row, it no longer holds back the tables that it is joined to,
            and a partition of its topic no longer holds back the others.
        parse: Reshapes the readable rows, one at a time, before `event_time` is read.
        expect: SQL conditions by name. A row for which one is false or null goes to quarantine.
        max_future: A row dated further ahead of the clock goes to quarantine and moves no watermark.
        envelope: With "debezium", each record is a change of a database's row, which `schema` describes. The table
            also has `_deleted`, `_position` and `_changed_at`, and is a log for `lh.latest` and `lh.history`.
            "debezium-flattened" reads the same after the transform ExtractNewRecordState.
        truncates: Whether a truncate in that log ends all rows, stops the table, or goes to quarantine and ends none.
        unchecked: Turns off the check that `parse` keeps its contract.
    """
    with declaring(name):
        fields = common(name, "source", options, Grain.DAY, unchecked) | reading(reader, schema, parse, expect)
        if envelope is not None:
            choice(envelope, "envelope", "debezium", _FLATTENED)
            require_undeclared(schema, list(debezium.COLUMNS))
        if not (event_time := event_time or (envelope and CHANGED_AT)):
            raise DeclarationError("It needs event_time=, the timestamp column that says when a row happened.")
        if parse is None and not (envelope and event_time == CHANGED_AT):
            require_declared(schema, [event_time], "event_time")
            if (type_ := declared_types(schema)[event_time]) not in ("timestamp", "timestamp_ltz"):
                raise DeclarationError(
                    f"The event time {event_time} is declared {type_}. Declare it timestamp, or convert it in parse=."
                )
        return Source(
            **fields,
            event_time=event_time,
            envelope=envelope,
            truncates=choice(truncates, "truncates", "apply", "stop", "quarantine"),
            watermark_delay=parse_duration(watermark_delay, "watermark_delay"),
            idle_after=optional_duration(idle_after, "idle_after"),
            max_future=parse_duration(max_future, "max_future"),
        )


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Source(Ingested):
    event_time: str
    max_future: timedelta
    truncates: str

    def with_measured(self, cursor: Mapping[str, Any], counts: Mapping[str, int]) -> Mapping[str, Any]:
        return closings.with_measured(cursor, counts) if self.envelope else cursor

    def _request(self, plain: Request) -> Request:
        if not self.envelope:
            return plain
        added = {**plain.added, **debezium.COLUMNS}
        return replace(
            plain, added=added, has_envelope=True, is_flattened=self.envelope == _FLATTENED, truncates=self.truncates
        )

    def _check_parsed(self, schema: StructType, where: str) -> None:
        if self.event_time not in self.request.added:
            require_event_time(schema, self.event_time, where)

    def _screen(self, rows: DataFrame, intake: Intake) -> Output:
        if self.envelope and self.event_time != CHANGED_AT:
            # A delete may have only its key, with nulls or zeros for the rest, and must not be lost for that.
            time = col(self.event_time)
            is_unfit = F.coalesce(*self._faults(intake)).isNotNull() | (F.unix_micros(time) == 0)
            dated = F.when(F.col(DELETED) & is_unfit, F.col(CHANGED_AT)).otherwise(time)
            rows = rows.withColumn(self.event_time, dated)
        return super()._screen(rows, intake)

    def _faults(self, intake: Intake) -> list[Column]:
        name, time = self.event_time, col(self.event_time)
        # A change counts however old it is, and retention waits until it has been read.
        expired = None if self.envelope else intake.progress.expired
        return [
            F.when(time.isNull(), f"{name} is null"),
            F.when(time > steady_instant(intake.now + self.max_future, name), f"{name} is too far in the future"),
            F.when(time <= instant(EARLIEST), f"{name} is before the year {EARLIEST.year}, the earliest that is taken"),
            F.when(time < instant(intake.progress.floor or EARLIEST), f"{name} is before the table's start"),
            F.when(time < instant(expired or EARLIEST), f"{name} is older than the table's retention"),
        ]

    def _measures(self, intake: Intake) -> Sequence[Column]:
        is_late = col(self.event_time) < steady_instant(intake.progress.watermark or EARLIEST, self.event_time)
        late = F.count_if(F.col(REASON).isNull() & is_late).alias(LATE)
        return [late, *_latest_in(self.event_time, *intake.partitions), *(closings.measures() if self.envelope else ())]

    def _output(self, screened: Screened, intake: Intake) -> Output:
        return Output(screened)


@built_once
def _latest_in(event_time: str, *partitions: str) -> list[Column]:
    """In microseconds, of the accepted rows. A partition without any has the earliest time, which none can have."""
    micros, none = F.when(F.col(REASON).isNull(), F.unix_micros(col(event_time))), F.lit(to_micros(EARLIEST))
    greatest = (F.coalesce(F.max(F.when(F.col(SOURCE_FILE) == name, micros)), none) for name in partitions)
    return [value.alias(LATEST_IN.format(place)) for place, value in enumerate(greatest)]
