"""A pipeline's Dagster objects on a real instance, with hours that Dagster has partitions for."""

from datetime import UTC, datetime, timedelta

import dagster as dg
from dagster_pyspark import LazyPySparkResource

import lakehouse as lh

START = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=6)


def hour(number, minutes=0):
    return START + timedelta(hours=number, minutes=minutes)


def key(number):
    return f"{hour(number):%Y-%m-%d-%H:%M}"


class Deployment:
    def __init__(self, instance, tables, spark_resource=LazyPySparkResource, rebuilds=None):
        self.pipeline = pipeline = lh.Pipeline(tables, start=START, rebuilds=rebuilds)
        job = lh.build_advance_job(pipeline, poll="100ms", linger="0s")
        self.instance, self.code = instance, pipeline.code
        self.sensors = {
            "landing": lh.build_landing_sensor(pipeline, job),
            "snapshot": lh.build_snapshot_sensor(pipeline, job),
        }
        self.assets = lh.build_assets(pipeline)
        self.resources = {
            "lake": lh.Lake(),
            "pyspark": spark_resource(spark_config=lh.spark_config()),
            "global_watermark": lh.GlobalWatermark(),
        }
        self.defs = dg.Definitions(self.assets, sensors=self.sensors.values(), resources=self.resources)
        self.job = self.defs.resolve_job_def(job.name)
        self._cursors, self.sensed, self.requests = {}, [], []

    def asking(self):
        """The sensors that ask for a run. They are given no Spark."""
        names = set()
        for name, sensor in self.sensors.items():
            resources, cursor = {"lake": lh.Lake()}, self._cursors.get(name)
            with dg.build_sensor_context(
                instance=self.instance, cursor=cursor, resources=resources, definitions=self.defs
            ) as context:
                tick = sensor.evaluate_tick(context)
            self._cursors[name] = tick.cursor
            self.sensed += tick.asset_events
            self.requests += tick.run_requests or []
            names |= {name} if tick.run_requests else set()
        return names

    def advance(self, **settings):
        return self.job.execute_in_process(instance=self.instance, raise_on_error=False, **settings)

    def materialize(self, tables, first, last):
        tags = {"dagster/asset_partition_range_start": key(first), "dagster/asset_partition_range_end": key(last)}
        return dg.materialize(
            self.assets,
            selection=[table.name.replace(".", "/") for table in tables],
            instance=self.instance,
            resources=self.resources,
            tags=tags,
            raise_on_error=False,
        )

    def partitions(self, table):
        return self.instance.get_materialized_partitions(dg.AssetKey(table.name.split(".")))

    def metadata(self, table, partition):
        wanted = dg.AssetRecordsFilter(dg.AssetKey(table.name.split(".")), asset_partitions=[partition])
        (record,) = self.instance.fetch_materializations(wanted, limit=1).records
        return {name: value.value for name, value in record.asset_materialization.metadata.items()}

    def check(self, table, name):
        check = dg.AssetCheckKey(dg.AssetKey(table.name.split(".")), name)
        return self.instance.get_latest_asset_check_evaluation_record(check).evaluation
