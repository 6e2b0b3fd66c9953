"""Where a pipeline runs: the lake, Spark and the global watermark."""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Protocol

import dagster as dg
from dagster_pyspark import LazyPySparkResource
from pydantic import Field
from pyiceberg.catalog import Catalog
from pyspark.sql import SparkSession

from lakehouse.home import home
from lakehouse.kinds.table import Table
from lakehouse.planning.inputs import Limits
from lakehouse.planning.times import parse_duration
from lakehouse.runtime.code import Code
from lakehouse.runtime.context import Context
from lakehouse.runtime.pinned import Pinned
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.survey import load
from lakehouse.spark.settings import REMOTE_VARIABLE, REQUIRED, catalog_settings, local_settings, prepare_local_spark
from lakehouse.storage.catalog import SQLITE, Store

RESOURCE_KEYS = {"lake", "pyspark", "global_watermark"}


class Lake(dg.ConfigurableResource):  # type: ignore[type-arg]
    """An Iceberg catalog. By default it is a SQLite catalog with its warehouse, in `LAKEHOUSE_HOME`."""

    name: str = Field(default="lake", description="The catalog's name, in PyIceberg and in Spark.")
    properties: dict[str, str] = Field(
        default={}, description="PyIceberg's catalog properties. Spark's settings derive from them."
    )

    def catalog_properties(self) -> dict[str, str]:
        if "uri" in self.properties or self.properties.get("type", "sql") != "sql":
            return dict(self.properties)
        local = {"type": "sql", "uri": f"{SQLITE}{home()}/catalog.db", "warehouse": f"file://{home()}/warehouse"}
        return local | self.properties

    def catalog(self) -> Catalog:
        """PyIceberg's, for tables of your own."""
        return self._store().catalog

    def pin(self, table: Table) -> Pinned | None:
        """The table as it is now, or None if it has not been built."""
        state = load(Context(self._store(), start_spark=None), table)
        return Pinned(table, state, self.name) if state else None

    def _store(self) -> Store:
        return Store(self.name, self.catalog_properties())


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


def spark_config(lake: Lake | None = None) -> dict[str, str]:
    """Settings for a dagster-pyspark resource: Iceberg, the lake as the current catalog, and a quiet local Spark.

    Where `SPARK_REMOTE` names a Spark Connect server, as under `lakehouse dev`, they are the session's only.
    """
    lake = lake or Lake()
    session = REQUIRED | catalog_settings(lake.name, lake.catalog_properties())
    session["spark.sql.defaultCatalog"] = lake.name
    return session if os.environ.get(REMOTE_VARIABLE) else local_settings() | session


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
    tables: Sequence[Table], lake: Lake, pyspark: HasSpark, alignment: GlobalWatermark, code: Code
) -> Context:
    def start_spark() -> SparkSession:
        prepare_local_spark(getattr(pyspark, "spark_config", {}))
        return pyspark.spark_session

    drift = None if alignment.max_drift is None else parse_duration(alignment.max_drift, "max_drift")
    limits = Limits(slice_bytes=int(alignment.slice_mb * 2**20), parallel_slices=alignment.parallel_slices)
    return Context(lake._store(), start_spark, tables, drift, limits, code=code)


def context_of_run(context: dg.OpExecutionContext | dg.AssetExecutionContext, pipeline: Pipeline) -> Context:
    resources = context.resources
    run = open_context(pipeline.tables, resources.lake, resources.pyspark, resources.global_watermark, pipeline.code)
    run.labels = {"dagster.run-id": context.run.run_id}
    return run
