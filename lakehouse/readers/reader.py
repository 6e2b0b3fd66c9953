"""What the engine knows of a reader: it is polled without Spark, and what it found is read with Spark."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, ClassVar, NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from lakehouse.column_names import REASON
from lakehouse.errors import LakehouseError
from lakehouse.planning.arrivals import Ledger
from lakehouse.planning.entries import LedgerEntry
from lakehouse.planning.inputs import Limits
from lakehouse.planning.progress import Progress
from lakehouse.readers.formats.json_lines import json_parser
from lakehouse.readers.options import ReadOptions
from lakehouse.readers.values.fields import Request
from lakehouse.spark.setup.jars import Jar


@dataclass(frozen=True)
class SourceState:
    """All that a reader needs to know about its source in order to poll."""

    progress: Progress
    ledger: Ledger
    settings: str
    """Identifies the source's settings. A file that was refused under other settings is tried again."""

    now: datetime
    retries_in_place: bool = False
    """Whether a file that is tried again keeps its place in the order of ingestion."""

    storage: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The lake's properties, which say how to reach a bucket."""

    is_final: bool = False
    """Whether no more input is to come, so that what looks unfinished is not waited for."""


class Reading(NamedTuple):
    rows: DataFrame
    """The rows, in the form that `values.converter` gives."""

    refused: Mapping[str, str]
    """For each file or range of offsets that gave no rows at all, the reason."""


@dataclass(frozen=True, kw_only=True)
class Span(ABC):
    """The files or messages that the next batch reads."""

    left: int
    """How many files or messages are unread, these included."""

    count: int = 0
    """How many of the unread files or messages this batch reads."""

    size: int = 0
    """The approximate size of the batch, in bytes."""

    cursor: Mapping[str, Any] = field(default_factory=dict)
    backlog_end: int | None = None
    partitions: Collection[str] = ()
    """The values of `_source_file`, such as a topic's partitions, whose event times are tracked separately."""

    once_refused: Collection[str] = ()

    @abstractmethod
    def read(self, spark: SparkSession, request: Request) -> Reading: ...

    def ledger_entries(self, refused: Collection[str]) -> Sequence[LedgerEntry]:
        return ()

    def is_unchanged(self) -> bool:
        """Whether the input has stayed the same between the poll and the read."""
        return True

    def fallback_after(self, error: Exception, spark: SparkSession, request: Request) -> "Span | None":
        """Returns a span to read instead, if `error` comes from one of its files or from their number."""
        return None


class Unread(NamedTuple):
    """Files that have landed but are not being read."""

    altered: Sequence[str] = ()
    """Files that were edited after they were read. Reading them again would double their rows."""

    waiting: Sequence[str] = ()
    """A message for each file that is held back, saying why."""

    waits: Sequence[timedelta] = ()
    """For each file that seems to be still being written, how much longer it must stay unchanged."""


class Reader(ABC):
    unit: ClassVar[str]
    keeps_ledger: ClassVar[bool] = False
    columns: ClassVar[Mapping[str, str]] = {}
    """The columns that the reader stores beside `_source_file` and `_sequence`, with their types."""

    options: ReadOptions

    @property
    def settings(self) -> object:
        return self.options

    @property
    def jars(self) -> Sequence[Jar]:
        """What Spark needs for it, whatever the lake is."""
        return ()

    @abstractmethod
    def poll(self, source: SourceState, limits: Limits) -> Span | None: ...

    def fault(self, table: str) -> LakehouseError | None:
        """What the last poll found wrong, if that must fail the run but need not keep other input from being read."""
        return None

    def unread(self, source: SourceState) -> Unread:
        """Lists the input that is not being read. This is slower than `poll`, so call it seldom."""
        return Unread()

    def read_again(self, records: DataFrame, request: Request) -> DataFrame:
        """Parses quarantined records that were kept as Base64 of Avro."""
        reason = F.lit("the message is Avro, and the reader has no schema_registry")
        return json_parser(request, True)(records.withColumn(REASON, reason))

    def lacks_numbers(self, source_file: Column) -> Column:
        """Whether a stored row came in a format in which numbers are text."""
        return F.lit(False)

    def reword(self, error: Exception) -> str | None:
        """A message to show in place of `error` and all its causes."""
        return None
