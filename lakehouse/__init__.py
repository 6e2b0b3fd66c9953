"""Keep Iceberg tables up to date from other Iceberg tables, as Dagster assets computed by PySpark."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lakehouse import testing as testing
    from lakehouse.dbt_projects.project import dbt as dbt
    from lakehouse.declaring.screening import fail as fail
    from lakehouse.declaring.screening import warn as warn
    from lakehouse.declaring.table import Table as Table
    from lakehouse.errors import LakehouseError as LakehouseError
    from lakehouse.kinds.aggregate import aggregate as aggregate
    from lakehouse.kinds.as_of_join import as_of_join as as_of_join
    from lakehouse.kinds.by_key import by_key as by_key
    from lakehouse.kinds.by_row import by_row as by_row
    from lakehouse.kinds.by_time import by_time as by_time
    from lakehouse.kinds.checks import check as check
    from lakehouse.kinds.checks import references as references
    from lakehouse.kinds.checks import unique as unique
    from lakehouse.kinds.external import external as external
    from lakehouse.kinds.history import history as history
    from lakehouse.kinds.interval_join import interval_join as interval_join
    from lakehouse.kinds.latest import latest as latest
    from lakehouse.kinds.metrics import count as count
    from lakehouse.kinds.metrics import count_distinct as count_distinct
    from lakehouse.kinds.metrics import first as first
    from lakehouse.kinds.metrics import last as last
    from lakehouse.kinds.metrics import max as max
    from lakehouse.kinds.metrics import mean as mean
    from lakehouse.kinds.metrics import min as min
    from lakehouse.kinds.metrics import percentile as percentile
    from lakehouse.kinds.metrics import sum as sum
    from lakehouse.kinds.metrics import top as top
    from lakehouse.kinds.mirror import mirror as mirror
    from lakehouse.kinds.queries import queries as queries
    from lakehouse.kinds.query import query as query
    from lakehouse.kinds.reference import reference as reference
    from lakehouse.kinds.sink import sink as sink
    from lakehouse.kinds.source import source as source
    from lakehouse.kinds.trailing import trailing as trailing
    from lakehouse.kinds.union import union as union
    from lakehouse.kinds.view import view as view
    from lakehouse.operations.pinned import Pinned as Pinned
    from lakehouse.orchestration.assets import build_assets as build_assets
    from lakehouse.orchestration.chart import chart as chart
    from lakehouse.orchestration.conditions import when_complete as when_complete
    from lakehouse.orchestration.definitions import definitions as definitions
    from lakehouse.orchestration.job import build_advance_job as build_advance_job
    from lakehouse.orchestration.maintenance import build_maintenance_schedule as build_maintenance_schedule
    from lakehouse.orchestration.resources import GlobalWatermark as GlobalWatermark
    from lakehouse.orchestration.resources import Lake as Lake
    from lakehouse.orchestration.resources import spark_config as spark_config
    from lakehouse.orchestration.sensors import build_landing_sensor as build_landing_sensor
    from lakehouse.orchestration.sensors import build_snapshot_sensor as build_snapshot_sensor
    from lakehouse.readers.files.reader import Files as Files
    from lakehouse.readers.kafka.reader import Kafka as Kafka
    from lakehouse.runtime.pipeline import Pipeline as Pipeline
    from lakehouse.runtime.pipeline import Rebuilds as Rebuilds
else:
    # Loaded on first use, so that `lakehouse --help` and Spark's Python workers need not import Dagster.
    _MODULES = {
        "dbt_projects.project": ["dbt"],
        "errors": ["LakehouseError"],
        "kinds.aggregate": ["aggregate"],
        "kinds.as_of_join": ["as_of_join"],
        "kinds.trailing": ["trailing"],
        "kinds.union": ["union"],
        "kinds.view": ["view"],
        "kinds.by_key": ["by_key"],
        "kinds.by_row": ["by_row"],
        "kinds.by_time": ["by_time"],
        "kinds.checks": ["check", "references", "unique"],
        "kinds.external": ["external"],
        "kinds.history": ["history"],
        "kinds.interval_join": ["interval_join"],
        "kinds.latest": ["latest"],
        "kinds.mirror": ["mirror"],
        "kinds.sink": ["sink"],
        "kinds.metrics": ["count", "count_distinct", "first", "last", "max", "mean", "min", "percentile", "sum", "top"],
        "kinds.queries": ["queries"],
        "kinds.query": ["query"],
        "kinds.reference": ["reference"],
        "declaring.screening": ["fail", "warn"],
        "kinds.source": ["source"],
        "declaring.table": ["Table"],
        "orchestration.assets": ["build_assets"],
        "orchestration.chart": ["chart"],
        "orchestration.conditions": ["when_complete"],
        "orchestration.definitions": ["definitions"],
        "orchestration.job": ["build_advance_job"],
        "orchestration.maintenance": ["build_maintenance_schedule"],
        "orchestration.resources": ["GlobalWatermark", "Lake", "spark_config"],
        "orchestration.sensors": ["build_landing_sensor", "build_snapshot_sensor"],
        "readers.files.reader": ["Files"],
        "readers.kafka.reader": ["Kafka"],
        "operations.pinned": ["Pinned"],
        "runtime.pipeline": ["Pipeline", "Rebuilds"],
    }
    _HOMES = {name: module for module, names in _MODULES.items() for name in names}
    __all__ = sorted([*_HOMES, "testing"])

    def __getattr__(name: str) -> object:
        if name == "testing":
            return import_module("lakehouse.testing")
        if name not in _HOMES:
            raise AttributeError(f"module 'lakehouse' has no attribute {name!r}")
        return getattr(import_module(f"lakehouse.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
