"""What the engine knows of a reader: it is polled without Spark, and what it found is read with Spark."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, ClassVar, NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from lakehouse.planning.arrivals import Ledger, LedgerEntry
from lakehouse.planning.inputs import Limits
from lakehouse.planning.progress import Progress
from lakehouse.readers.options import ReadOptions
from lakehouse.readers.values import Request


@dataclass(frozen=True)
class SourceState:
    """Where a source stands."""

    progress: Progress
    ledger: Ledger
    settings: str
    """What could not be read under other settings is tried again."""

    now: datetime
    retries_in_place: bool = False
    """Whether a file that is tried again keeps its place in the order of ingestion."""

    storage: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The lake's properties, which say how to reach a bucket."""

    is_final: bool = False
    """Whether no more input is to come, so that what looks unfinished is not waited for."""


class Reading(NamedTuple):
    rows: DataFrame
    """As `typed_rows` gives them."""

    refused: Mapping[str, str]
    """For each file or range of offsets that gave no rows at all, the reason."""

    warnings: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Span(ABC):
    """The next batch."""

    left: int
    """How many files or messages are unread, these included."""

    count: int = 0
    """How many of those it reads."""

    size: int = 0
    """In bytes, roughly."""

    cursor: Mapping[str, Any] = field(default_factory=dict)
    backlog_end: int | None = None
    partitions: Collection[str] = ()
    """The values of `_source_file` that each have their own pace, if any do."""

    once_refused: Collection[str] = ()

    @abstractmethod
    def read(self, spark: SparkSession, request: Request) -> Reading: ...

    def ledger_entries(self, refused: Collection[str]) -> Sequence[LedgerEntry]:
        return ()

    def is_unchanged(self) -> bool:
        """Whether what was read is still what was polled."""
        return True

    def fallback_after(self, error: Exception) -> "Span | None":
        """What to read instead, if `error` is the fault of one part, or of their number."""
        return None


class Unread(NamedTuple):
    """Files that lie there and are not read."""

    altered: Sequence[str] = ()
    """They have changed since they were read. Reading them again would double their rows."""

    waiting: Sequence[str] = ()
    """Each says why."""

    waits: Sequence[timedelta] = ()
    """How long those that are being written have yet to stay as they are."""


class Reader(ABC):
    unit: ClassVar[str]
    keeps_ledger: ClassVar[bool] = False
    columns: ClassVar[Mapping[str, str]] = {}
    """What it stores beside `_source_file` and `_sequence`, with the types."""

    options: ReadOptions

    @property
    def settings(self) -> object:
        return self.options

    @abstractmethod
    def poll(self, source: SourceState, limits: Limits) -> Span | None: ...

    def unread(self, source: SourceState) -> Unread:
        """Slower than `poll`, so ask seldom."""
        return Unread()

    def lacks_numbers(self, source_file: Column) -> Column:
        """Whether a stored row came in a format in which numbers are text."""
        return F.lit(False)

    def reword(self, error: Exception) -> str | None:
        """A message to show in place of `error` and all its causes."""
        return None
