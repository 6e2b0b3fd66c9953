"""The only statements that touch Dagster's own tables. `history.py` loads this late, and checks those first."""

from collections.abc import Collection
from datetime import UTC, datetime

import dagster as dg
import sqlalchemy as sql
from dagster._core.storage.event_log import SqlEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable as Checks
from dagster._core.storage.event_log.schema import AssetEventTagsTable as Tags
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable as Events

_NO_RUN = ""
_TESTED = {
    Checks: """
        id asset_key check_name partition run_id execution_status evaluation_event
        evaluation_event_timestamp evaluation_event_storage_id materialization_event_storage_id
        create_timestamp
    """,
    Tags: "id event_id asset_key key value event_timestamp",
    Events: "id run_id event dagster_event_type timestamp step_key asset_key partition",
}
_STATUS_EVENTS = [dg.DagsterEventType.ASSET_MATERIALIZATION.value, dg.DagsterEventType.ASSET_OBSERVATION.value]


def is_sql(storage: object) -> bool:
    return isinstance(storage, SqlEventLogStorage)


def untested_table() -> str | None:
    return next((t.name for t, columns in _TESTED.items() if set(t.columns.keys()) != set(columns.split())), None)


def detach_latest_events(storage: SqlEventLogStorage, run_id: str) -> None:
    with storage.index_transaction() as connection:
        kept = sql.select(_latest_of_run(run_id).subquery())
        connection.execute(Events.update().where(Events.c.id.in_(kept)).values(run_id=_NO_RUN))


def detach_check(storage: SqlEventLogStorage, check: dg.AssetCheckKey, run_id: str) -> None:
    asset = check.asset_key.to_string()
    own = Checks.c.asset_key == asset, Checks.c.check_name == check.name, Checks.c.run_id == run_id
    with storage.index_transaction() as connection:
        connection.execute(Checks.delete().where(*own, Checks.c.execution_status == "PLANNED"))
        connection.execute(Checks.update().where(*own).values(run_id=_NO_RUN))


def _latest_of_run(run_id: str) -> sql.Select[tuple[int]]:
    """Selects the run's last event for each type, asset and partition. Superseded ones are deleted afterwards."""
    group = (Events.c.asset_key, Events.c.partition, Events.c.dagster_event_type)
    own = (Events.c.run_id == run_id, Events.c.dagster_event_type.in_(_STATUS_EVENTS))
    return sql.select(sql.func.max(Events.c.id)).where(*own).group_by(*group)


def delete_superseded(storage: SqlEventLogStorage, keys: Collection[dg.AssetKey], before: datetime) -> None:
    assets, before = [key.to_string() for key in keys], before.astimezone(UTC).replace(tzinfo=None)
    own = Events.c.asset_key.in_(assets)
    group = (Events.c.asset_key, Events.c.partition, Events.c.dagster_event_type)
    latest = sql.select(sql.select(sql.func.max(Events.c.id)).where(own).group_by(*group).subquery())
    superseded = (own, Events.c.run_id == _NO_RUN, Events.c.timestamp < before, Events.c.id.not_in(latest))
    own_checks = Checks.c.asset_key.in_(assets)
    last_checks = sql.select(sql.func.max(Checks.c.id)).where(own_checks)
    last_checks = sql.select(last_checks.group_by(Checks.c.asset_key, Checks.c.check_name).subquery())
    with storage.index_transaction() as connection:
        connection.execute(Tags.delete().where(Tags.c.event_id.in_(sql.select(Events.c.id).where(*superseded))))
        connection.execute(Events.delete().where(*superseded))
        # Compare the event's time, since SQLite cuts the row's own timestamp to whole seconds.
        old_checks = (own_checks, Checks.c.evaluation_event_timestamp < before, Checks.c.id.not_in(last_checks))
        connection.execute(Checks.delete().where(*old_checks))
