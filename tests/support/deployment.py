"""A pipeline's Dagster objects on a real instance, with hours that Dagster has partitions for."""

import asyncio
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from threading import Thread

import dagster as dg
from dagster._core.loader import LoadingContextForTest
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteRepositoryOrigin
from dagster._core.scheduler.instigation import InstigatorState, InstigatorStatus, InstigatorType
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecord
from dagster_pyspark import LazyPySparkResource

import lakehouse as lh
from tests.support.demo import eventually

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

    def tick(self, name):
        """Evaluates a sensor as the daemon does. It is given no Spark."""
        resources, cursor = {"lake": lh.Lake()}, self._cursors.get(name)
        with dg.build_sensor_context(
            instance=self.instance, cursor=cursor, resources=resources, definitions=self.defs
        ) as context:
            tick = self.sensors[name].evaluate_tick(context)
        self._cursors[name] = tick.cursor
        self.sensed += tick.asset_events
        self.requests += tick.run_requests or []
        for event in tick.asset_events:
            self.instance.report_runless_asset_event(event)
        return tick

    def asking(self):
        """The sensors that ask for a run."""
        return {name for name in self.sensors if self.tick(name).run_requests}

    def switch(self, name, *, on):
        """Turns a sensor on or off, by the state that the switch in the UI stores."""
        origin = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("test"), "__repository__")
        status = InstigatorStatus.RUNNING if on else InstigatorStatus.STOPPED
        state = InstigatorState(origin.get_instigator_origin(self.sensors[name].name), InstigatorType.SENSOR, status)
        is_known = self.instance.get_instigator_state(state.instigator_origin_id, state.selector_id)
        (self.instance.update_instigator_state if is_known else self.instance.add_instigator_state)(state)

    @contextmanager
    def live(self, **settings):
        """A run that stays until the block ends. Gives its thread."""
        job = lh.build_advance_job(self.pipeline, poll="100ms", linger="10m")
        job = dg.Definitions(jobs=[job], resources=self.resources).resolve_job_def(job.name)
        run_id = str(uuid.uuid4())
        settings |= {"instance": self.instance, "run_id": run_id, "raise_on_error": False}
        thread = Thread(target=job.execute_in_process, kwargs=settings, daemon=True)
        thread.start()
        try:
            eventually(lambda: self.instance.has_run(run_id), pause=0.1)
            yield thread
        finally:
            while thread.is_alive():  # again and again, since a heartbeat can overwrite the tag
                self.instance.add_run_tags(run_id, {"lakehouse/stop": run_id})
                thread.join(0.5)

    def advance(self, **settings):
        return self.job.execute_in_process(instance=self.instance, raise_on_error=False, **settings)

    def materialize(self, tables, first, last, tags=None):
        tags = (tags or {}) | {
            "dagster/asset_partition_range_start": key(first),
            "dagster/asset_partition_range_end": key(last),
        }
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

    def page(self, table):
        """The metadata on the asset's overview, which is that of its latest materialization."""
        event = self.instance.get_latest_materialization_event(dg.AssetKey(table.name.split(".")))
        return {name: value.value for name, value in event.asset_materialization.metadata.items()} if event else {}

    def failed_partitions(self, table):
        asset = dg.AssetKey(table.name.split("."))
        partitions = self.defs.resolve_asset_graph().get(asset).partitions_def
        statuses = self.instance.get_status_by_partition(asset, partitions.get_partition_keys(), partitions)
        return {key for key, status in statuses.items() if status and status.value == "FAILED"}

    def shown(self, table, name):
        """A check's status as the UI gets it, by Dagster's own rule. None is "Not evaluated"."""

        async def status():
            context = LoadingContextForTest(self.instance)
            row = await AssetCheckExecutionRecord.gen(context, check)
            if row and await row.targets_latest_materialization(context):
                return (await row.resolve_status(context)).value
            return None

        check = dg.AssetCheckKey(dg.AssetKey(table.name.split(".")), name)
        return asyncio.run(status())

    def log(self):
        runs = self.instance.get_run_ids()
        return [entry.user_message for run in runs for entry in self.instance.all_logs(run) if not entry.dagster_event]

    def check(self, table, name):
        check = dg.AssetCheckKey(dg.AssetKey(table.name.split(".")), name)
        return self.instance.get_latest_asset_check_evaluation_record(check).evaluation
