"""`lh.history`: every version of each key, from a log of changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from pyspark.sql.types import StructType

from lakehouse.declaring.code.user_code import blaming, require_columns
from lakehouse.declaring.folds.folding import VALID_FROM, VALID_TO, Fold, Versions
from lakehouse.declaring.folds.logged import Logged, logged, require_in_log
from lakehouse.declaring.options import Options, a_stream, common, declaring, names
from lakehouse.declaring.sources.ingested import Ingested, require_undeclared
from lakehouse.declaring.table import Naming, Table
from lakehouse.errors import LakehouseError
from lakehouse.spark.columns import CHANGED_AT, LOG_POSITION


def history(
    name: str,
    log: Table,
    *,
    key: str | Sequence[str],
    track: str | Sequence[str] | None = None,
    order_by: str | Sequence[str] | None = None,
    deleted_when: str | None = None,
    unchecked: bool = False,
    **options: Unpack[Options],
) -> Table:
    """A table with a row for each version of a key, valid from `valid_from` until `valid_to`, or still if that is null.

    Args:
        log: A table of changes, each with the whole row. Its event time dates the versions.
        track: A change to one of these columns opens a version. The others have their last values in it.
            By default all declared columns.
        order_by: By default Debezium's `_position`, or else the log's event time.
        deleted_when: A SQL condition on a change. What Debezium marks `_deleted` is deleted anyway.
        unchecked: Turns off the checks that Debezium's log can give the right rows.
    """
    with declaring(name):
        a_stream(log, "The log")
        fields = common(name, "history", options, None, unchecked)
        fields |= logged(log, key, order_by, deleted_when, unchecked)
        tracked = () if track is None else names(track, "track", required=True)
        require_in_log(log, tracked, "track")
        if isinstance(log, Ingested) and log.parse is None:
            require_undeclared(log.schema, [VALID_FROM, VALID_TO])
        return VersionHistory(**fields, event_time=VALID_FROM, track=tracked)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class VersionHistory(Logged):
    track: Sequence[str]
    """Empty for all."""

    keeps_every_change = True

    def _fold(self, changes: StructType, **common: Any) -> Fold:
        with blaming(self):
            require_columns(changes, self.track, "track", self.log.name)
            if taken := {name.lower() for name in changes.names} & {VALID_FROM, VALID_TO}:
                raise LakehouseError(f"{self.log.name} has a column {min(taken)}, as versions do. Rename it there.")
        return Versions(**common, time=self.log.event_time or "", track=self.tracked(changes.names))

    def tracked(self, columns: Sequence[str]) -> Sequence[str]:
        """Which of the log's columns keep one value throughout a version."""
        return self.track or [name for name in columns if name not in (LOG_POSITION, CHANGED_AT, VALID_TO)]

    def _shape(self, named: Naming) -> dict[str, object]:
        return super()._shape(named) | {"track": sorted(self.track)}
