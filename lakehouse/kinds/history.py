"""`lh.history`: every version of each key, from a log of changes."""

from collections.abc import Sequence
from typing import Unpack

from lakehouse.column_names import VALID_FROM, VALID_TO
from lakehouse.declaring.options import Options, a_stream, common, declaring, names
from lakehouse.declaring.sources.ingested import Ingested, require_undeclared
from lakehouse.declaring.table import Input, Table
from lakehouse.kinds.logged import Logged, folding, require_in_log
from lakehouse.plans.fold import LOG, History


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
        plan = folding(log, key, order_by, deleted_when, unchecked)
        tracked = () if track is None else names(track, "track", required=True)
        require_in_log(log, tracked, "track")
        if isinstance(log, Ingested) and log.parse is None:
            require_undeclared(log.schema, [VALID_FROM, VALID_TO])
        root = History(**plan, event_time=VALID_FROM, track=tracked)
        return Logged(**fields, event_time=VALID_FROM, inputs={LOG: Input(log)}, key=root.by, root=root)
