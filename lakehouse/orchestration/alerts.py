"""Updates the warning on an asset's page when its table fails, is paused or is left mixed, and when that ends.

The page shows only the metadata of the latest materialization, and no commit comes with such a change. So the newest
partition is reported again. That one is normally incomplete, and wakes no asset that waits for complete ones.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.logs import logged
from lakehouse.orchestration.check_results import latest_materializations
from lakehouse.orchestration.describe import WAITS_FOR, WARNING, alerts_of, metadata_of
from lakehouse.orchestration.partitions import asset_key, newest_key
from lakehouse.runtime.view import View

_DESCRIPTION = "No rows have changed. Only the table's status has."


def changed_alerts(
    instance: dg.DagsterInstance, view: View, tables: Collection[Table], failed: Collection[Table]
) -> Iterator[tuple[Table, dg.AssetMaterialization | dg.AssetObservation]]:
    """An event for each of `tables` whose page does not show the warning that it should."""
    latest = latest_materializations(instance, tables)
    for table in tables:
        alerts, record = alerts_of(view, table, failed), latest.get(table)
        if record and (shown := record.asset_materialization):
            if _warning(shown.metadata) != alerts.get(WARNING):
                yield table, _restated(instance, view, table, failed, shown)
        elif alerts:  # until its first materialization, the page shows an observation
            found = instance.fetch_observations(asset_key(table), limit=1).records
            observed = found[0].asset_observation if found else None
            if _warning(observed.metadata if observed else {}) != alerts.get(WARNING):
                yield table, dg.AssetObservation(asset_key(table), metadata=alerts)


def sensors_off(
    instance: dg.DagsterInstance, view: View, failed: Collection[Table], sensors: Collection[str]
) -> Iterator[tuple[Table, dg.AssetMaterialization]]:
    """Events that say on each page that nothing moves. The first tick or run that follows takes the warning away."""
    for table, record in latest_materializations(instance, [t for t in view.tables if t.is_asset]).items():
        if shown := record.asset_materialization:
            event = _restated(instance, view, table, failed, shown)
            warning = f"The sensors {' and '.join(sensors)} are off. {_warning(event.metadata) or ''}".strip()
            metadata: dict[str, Any] = {WARNING: warning, WAITS_FOR: "a sensor to be turned on"}
            metadata |= {name: value for name, value in event.metadata.items() if name not in metadata}
            yield table, event.with_metadata(metadata)


def _restated(
    instance: dg.DagsterInstance, view: View, table: Table, failed: Collection[Table], shown: dg.AssetMaterialization
) -> dg.AssetMaterialization:
    """Repeats the newest materialization with current warnings. It keeps the figures, which need Spark to compute."""
    if (progress := view.progress(table)) and (key := newest_key(table, progress)) not in (None, shown.partition):
        wanted = dg.AssetRecordsFilter(asset_key(table), asset_partitions=[str(key)])
        for record in instance.fetch_materializations(wanted, limit=1).records:
            shown = record.asset_materialization or shown
    kept = {name: value for name, value in shown.metadata.items() if name not in (WARNING, WAITS_FOR, "progress")}
    metadata: dict[str, Any] = {**alerts_of(view, table, failed), **kept}
    with logged(f"Describing {table.name}"):  # it may have failed because it cannot be read
        metadata |= metadata_of(view, table, failed) if progress else {}
    return dg.AssetMaterialization(asset_key(table), _DESCRIPTION, metadata, shown.partition)


def _warning(metadata: Mapping[str, dg.MetadataValue[Any]]) -> object:
    return metadata[WARNING].value if WARNING in metadata else None
