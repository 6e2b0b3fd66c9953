"""Folds a log of changes by key, into the latest rows or into all their versions."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple, Self

from lakehouse.column_names import ADDED_COLUMNS, CHANGED_AT, LOG_POSITION, VALID_TO
from lakehouse.plans.roots import Naming, Relation, Root
from lakehouse.sql.clock import expression_at
from lakehouse.sql.parsing import words_in

LOG = "log"


class Captured(NamedTuple):
    """The source from which a log has a database's changes."""

    first_column: str
    inputs_of_columns: Callable[[Any], Mapping[str, Any]]
    """Given a Spark session, tells the declared columns from which each of the source's comes."""

    is_the_log: bool
    """Whether no table stands between."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Latest(Root):
    by: Sequence[str]
    order_by: Sequence[str]
    """Empty for the default, which depends on the log's columns."""

    deleted_when: str | None
    event_time: str | None
    captured: Captured | None
    is_checked: bool
    is_in_ingestion_order: bool

    @property
    def log(self) -> Relation:
        return self.scans[LOG].table

    @property
    def can_judge_held_changes(self) -> bool:
        """Whether `deleted_when` reads only columns that the table and its memory keep."""
        return {word.strip("`").lower() for word in words_in(self.deleted_when or "")}.isdisjoint(ADDED_COLUMNS)

    @property
    def conditions(self) -> Mapping[str, Sequence[str]]:
        return {LOG: [self.deleted_when]} if self.deleted_when else {}

    def at(self, now: datetime) -> Self:
        return replace(self, deleted_when=self.deleted_when and expression_at(self.deleted_when, now))

    def order(self, columns: Sequence[str]) -> Sequence[str]:
        return self.order_by or [LOG_POSITION if LOG_POSITION in columns else self.log.event_time or ""]

    def is_captured(self, columns: Sequence[str]) -> bool:
        """Whether the changes are Debezium's, which an unchecked table between may have made something else of."""
        return bool(self.captured) and {LOG_POSITION, CHANGED_AT} <= set(columns)

    def shape(self, named: Naming) -> dict[str, object]:
        changes = {"order_by": list(self.order_by), "deleted_when": self.deleted_when}
        return {"key": sorted(self.by), **changes, "event_time": self.event_time}


@dataclass(frozen=True, eq=False, kw_only=True)
class History(Latest):
    """It keeps the earlier versions too."""

    track: Sequence[str]
    """Empty for all."""

    def tracked(self, columns: Sequence[str]) -> Sequence[str]:
        """Which of the log's columns keep one value throughout a version."""
        return self.track or [name for name in columns if name not in (LOG_POSITION, CHANGED_AT, VALID_TO)]

    def shape(self, named: Naming) -> dict[str, object]:
        return super().shape(named) | {"track": sorted(self.track)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Snapshots(History):
    """Its input is no log, but has one row for each key. The versions are those rows at each of its commits."""

    hidden: Set[str]
    """The columns in which the input keeps partial results."""

    def shape(self, named: Naming) -> dict[str, object]:
        return super().shape(named) | {"dates": "commits"}

    @property
    def remark(self) -> str:
        return " Its input is a keyed table, and each of its commits is followed in turn."
