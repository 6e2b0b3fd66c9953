"""`lh.history`: every version of each key, from a log of changes or from the commits of a keyed table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from lakehouse.column_names import VALID_FROM, VALID_TO
from lakehouse.declaring.options import Options, a_table, common, declaring, names
from lakehouse.declaring.sources.ingested import Ingested, require_undeclared
from lakehouse.declaring.table import Input, Keyed, Table, scans
from lakehouse.errors import DeclarationError
from lakehouse.kinds.logged import Logged, folding, require_in_log
from lakehouse.plans.fold import LOG, History, Snapshots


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
        log: A table of changes, each with the whole row. Its event time dates the versions. Or a keyed
            table, whose commits or dumps date them.
        track: A change to one of these columns opens a version. The others have their last values in it.
            By default all declared columns.
        order_by: By default Debezium's `_position`, or else the log's event time.
        deleted_when: A SQL condition on a change. What Debezium marks `_deleted` is deleted anyway.
        unchecked: Turns off the checks that Debezium's log can give the right rows.
    """
    with declaring(name):
        log, fields = a_table(log, "The log"), common(name, "history", options, None, unchecked)
        tracked = () if track is None else names(track, "track", required=True)
        require_in_log(log, tracked, "track")
        if isinstance(log, Ingested) and log.parse is None:
            require_undeclared(log.schema, [VALID_FROM, VALID_TO])
        if not log.event_time or set(log.row_key) == set(names(key, "key", required=True)):
            if order_by is not None or deleted_when is not None:
                raise DeclarationError(
                    f"{log.name} is a keyed table and no log, so its commits tell the order and the deletes. "
                    "Leave out order_by= and deleted_when=."
                )
            return _of_commits(fields, log, names(key, "key", required=True), tracked)
        plan = folding(log, key, order_by, deleted_when, unchecked)
        root = History(**plan, event_time=VALID_FROM, track=tracked)
        return Logged(**fields, event_time=VALID_FROM, inputs={LOG: Input(log)}, key=root.by, root=root)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Versioned(Keyed):
    root: Snapshots
    reads_undated_rows: bool = True
    can_be_replaced = False  # Its input has only the present versions.

    @property
    def input_row_columns(self) -> Sequence[str]:
        return [*self.row_key, VALID_FROM]


def _of_commits(fields: dict[str, Any], table: Table, key: Sequence[str], track: Sequence[str]) -> Versioned:
    require_in_log(table, key, "key")
    inputs = {LOG: Input(table)}
    of_logs: dict[str, Any] = {"order_by": (), "deleted_when": None, "captured": None}
    of_logs |= {"is_checked": True, "is_in_ingestion_order": False}
    root = Snapshots(
        **of_logs, scans=scans(inputs), by=key, event_time=VALID_FROM, track=track, hidden=table.state_columns
    )
    return Versioned(**fields, event_time=VALID_FROM, inputs=inputs, key=key, root=root)
