"""Where a pipeline runs: the lake, Spark and the global watermark."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Protocol, overload

import dagster as dg
from dagster_pyspark import LazyPySparkResource
from pydantic import Field
from pyiceberg.catalog import Catalog
from pyiceberg.utils.config import Config
from pyspark.sql import DataFrame, SparkSession

from lakehouse.declaring.options import a_table
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError, SetupError
from lakehouse.execution.context import Context
from lakehouse.home import home
from lakehouse.operations.changes import changes_between
from lakehouse.operations.get import rows_of_key
from lakehouse.operations.pinned import Pinned, pin_together
from lakehouse.orchestration import unlisted
from lakehouse.orchestration.heartbeat import heartbeat, sensor_names
from lakehouse.planning.inputs import Limits
from lakehouse.planning.times import parse_duration
from lakehouse.runtime.family import load
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.spark.setup.catalog import attach, blanked_secrets, catalog_settings, has_secrets, jars_for
from lakehouse.spark.setup.settings import (
    REMOTE_VARIABLE,
    SESSION,
    cluster_settings,
    local_settings,
    prepare_local_spark,
)
from lakehouse.spark.setup.tls import tls_settings
from lakehouse.spark.tables import Tables
from lakehouse.storage.catalogs.store import SQLITE, Store
from lakehouse.storage.history.state import TableState

RESOURCE_KEYS = {"lake", "pyspark", "global_watermark"}
SPARK_LOST = "lakehouse/spark_lost"


class Lake(dg.ConfigurableResource):  # type: ignore[type-arg]
    """An Iceberg catalog, as PyIceberg's own configuration has it under `name`, with `properties` on top.

    If neither names one, it is a SQLite catalog with its warehouse, in `LAKEHOUSE_HOME`.
    """

    name: str = Field(default="lake", description="The catalog's name, in PyIceberg and in Spark.")
    properties: dict[str, str] = Field(
        default={},
        description="PyIceberg's catalog properties. Spark's settings derive from them.",
        json_schema_extra={"dagster__is_secret": True},
    )
    cache_gb: float = Field(
        default=20, ge=0, description="The disk that each machine may fill with copies to look rows up in, in GiB."
    )

    def catalog_properties(self) -> dict[str, str]:
        configured = Config().get_catalog_config(self.name) or {}
        # Before a run, a variable may be unset: a code server need not have the credentials.
        own = {k: v.get_value("") if isinstance(v, dg.EnvVar) else v for k, v in self.properties.items()}
        properties = dict(_flattened(configured)) | dict(_flattened(own))
        if "uri" in properties or properties.get("type", "sql") != "sql":
            return properties
        local = {"type": "sql", "uri": f"{SQLITE}{home()}/catalog.db", "warehouse": f"file://{home()}/warehouse"}
        return local | properties

    def attach(self, spark: SparkSession) -> SparkSession:
        """Makes the lake, with its credentials, the current catalog of a session of your own."""
        attach(spark, self.name, self._store().properties)  # opening a new lake creates it
        spark.catalog.setCurrentCatalog(self.name)
        return spark

    def catalog(self) -> Catalog:
        """Returns the PyIceberg catalog, for tables of your own."""
        return self._store().catalog

    @overload
    def pin(self, table: Table | str) -> Pinned | None: ...

    @overload
    def pin(self, table: list[Table] | tuple[Table, ...]) -> list[Pinned] | None: ...

    def pin(self, table: Table | str | list[Table] | tuple[Table, ...]) -> Pinned | list[Pinned] | None:
        """A table as it is now, or several at their latest common moment. None if one has not been built.

        A single table that lakehouse writes may be given by name.
        """
        if isinstance(table, list | tuple):
            return pin_together(Context(self._store(), start_spark=None), [a_table(t, "A table to pin") for t in table])
        if (state := self._load(table, "The table to pin")) is None:
            return None
        return Pinned(state.timeline.grain if isinstance(table, str) else table.grain, state, self._store())

    def get(self, table: Table | str, /, **key: object) -> list[dict[str, Any]]:
        """The rows that have these values, oldest first, as in `lake.get(totals, user_id="u1")`. It needs no Spark.

        None matches nothing, and a time without an offset is UTC. The columns that lakehouse adds are left out.
        """
        if (state := self._load(table, "The table to get from")) is None:
            raise LakehouseError(f"{getattr(table, 'name', table)} has not been built. Start with: lakehouse run")
        return rows_of_key(state, key, frozenset() if isinstance(table, str) else table.state_columns)

    def changes(
        self, spark: SparkSession, table: Table | str, *, after: int | None, until: int | None = None
    ) -> DataFrame:
        """The rows that came and went, with the column `_change`: "insert" or "delete". An update is one of each.

        Args:
            after: A snapshot's id, such as `Pinned.snapshot_id`. With None, every row is an insert.
            until: A later snapshot's id. By default the newest.
        """
        store = self._store()
        attach(spark, self.name, store.properties)
        name = table if isinstance(table, str) else a_table(table, "The table").name
        return changes_between(store, Tables(spark, self.name), name, after, until)

    def _load(self, table: Table | str, what: str) -> TableState | None:
        if isinstance(table, str):
            if "." not in table:
                raise LakehouseError(f'{what} is {table!r}. Give its whole name, such as "features.{table}".')
            state = self._store().load(table)
            return state if state and state.head else None
        return load(Context(self._store(), start_spark=None), a_table(table, what))

    def _store(self) -> Store:
        return Store(self.name, self.catalog_properties())


def _flattened(block: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Gives the entries of YAML's nested blocks dotted names, as variables of the environment have."""
    for key, value in block.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            # The name of a variable cannot tell an underscore from a hyphen, and a login's arguments have underscores.
            name = (prefix + key).replace("-", "_") if (prefix + key).startswith("auth.") else prefix + key
            yield name, " ".join(value) if isinstance(value, list) else str(value)


class GlobalWatermark(dg.ConfigurableResource):  # type: ignore[type-arg]
    """Keeps rebuilds in step: a slice starts only within `max_drift` of the oldest one that can run.

    It holds no state. The watermark is read from the tables' progress records, so every run sees the same.
    """

    max_drift: str | None = Field(default="6h", description='A duration such as "6h", or None for no bound.')
    slice_mb: float = Field(default=128, ge=0, description="How much stored input one slice reads, in MiB.")
    parallel_slices: int = Field(default=4, ge=1, description="How many slices a run rebuilds at once.")

    def __init__(self, **settings: Any) -> None:
        if isinstance(drift := settings.get("max_drift"), timedelta):
            settings["max_drift"] = f"{drift.total_seconds():f}s"
        elif isinstance(drift, str) and not isinstance(drift, dg.EnvVar):
            parse_duration(drift, "max_drift")
        super().__init__(**settings)


def spark_config(lake: Lake | None = None, *, master: str | None = None) -> dict[str, str]:
    """Settings for a dagster-pyspark resource: Iceberg, the lake as the current catalog, and a quiet local Spark.

    Dagster shows these, so a lake with credentials is left out. Runs add it to their session, as `Lake.attach` does.
    Where `SPARK_REMOTE` names a Spark Connect server, as under `lakehouse dev`, they are the session's only.

    Args:
        master: A cluster, such as "spark://host:7077". The jars are sent to its executors, which come and go.
    """
    lake = lake or Lake()
    properties, session = lake.catalog_properties(), dict(SESSION)
    if not (has_secrets(properties) or any(isinstance(value, dg.EnvVar) for value in lake.properties.values())):
        session |= catalog_settings(lake.name, properties) | {"spark.sql.defaultCatalog": lake.name}
    if os.environ.get(REMOTE_VARIABLE):
        return session
    jars = jars_for(properties)
    application = cluster_settings(master, jars) if master else local_settings(jars)
    return application | tls_settings(properties) | blanked_secrets(lake.name, properties) | session


def default_resources(given: Mapping[str, object]) -> dict[str, object]:
    lake = given.get("lake")
    lake = lake if isinstance(lake, Lake) else Lake()
    pyspark = LazyPySparkResource(spark_config=spark_config(lake))
    return {"lake": lake, "pyspark": pyspark, "global_watermark": GlobalWatermark(), **given}


class HasSpark(Protocol):
    """Either class of dagster-pyspark resource. The lazy one is no subclass of the other."""

    @property
    def spark_session(self) -> SparkSession: ...


def open_context(
    pipeline: Pipeline,
    lake: Lake,
    pyspark: HasSpark,
    alignment: GlobalWatermark,
    spark_config: Mapping[str, str] | None = None,
) -> Context:
    """Builds a run's context. `spark_config` overrides the resource's settings, as far as a running Spark allows."""

    def start_spark() -> SparkSession:
        config = getattr(pyspark, "spark_config", {})
        config.update(spark_config or {})
        prepare_local_spark(config, pipeline.jars)
        session = pyspark.spark_session
        for key, value in (spark_config or {}).items():
            if session.conf.isModifiable(key):
                session.conf.set(key, value)
        return session

    drift = None if alignment.max_drift is None else parse_duration(alignment.max_drift, "max_drift")
    limits = Limits(
        slice_bytes=int(alignment.slice_mb * 2**20),
        parallel_slices=alignment.parallel_slices,
        cache_bytes=int(lake.cache_gb * 2**30),
        parallel_steps=pipeline.parallel_steps,
        step_timeout=pipeline.step_timeout,
    )
    return Context(
        lake._store(), start_spark, pipeline.tables, drift, limits, code=pipeline.code, projects=[pipeline.name]
    )


@contextmanager
def context_of_run(
    context: dg.OpExecutionContext | dg.AssetExecutionContext,
    pipeline: Pipeline,
    spark_config: Mapping[str, str] | None = None,
) -> Iterator[Context]:
    given, run_id = context.resources, context.run.run_id
    run = open_context(pipeline, given.lake, given.pyspark, given.global_watermark, spark_config)
    run.labels = {"dagster.run-id": run_id}
    sensors = sensor_names(pipeline)
    try:
        with heartbeat(context.instance, run_id, sensors) as run.should_end, run:
            yield run
    except SetupError:
        unlisted.tag_run(context.instance, run_id, {SPARK_LOST: "true"})
        raise
