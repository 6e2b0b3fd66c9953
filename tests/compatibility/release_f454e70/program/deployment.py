"""The visits in a Dagster project that is put together from the factories, with an asset of its own."""

import dagster as dg
from dagster_pyspark import LazyPySparkResource

import lakehouse as lh
from tests.compatibility.release_f454e70.program.visits import clean


def build():
    """A function, since the Spark settings depend on the environment."""
    lake = lh.Lake()
    rebuilds = lh.Rebuilds(spark_config={"spark.sql.shuffle.partitions": "3"}, tags={"pool": "large"})
    pipeline = lh.Pipeline(tables=[clean], start="2026-03-01", name="site", rebuilds=rebuilds)
    job = lh.build_advance_job(pipeline=pipeline, poll="100ms", linger="0s")

    @dg.asset(
        deps=[clean.asset_key],
        partitions_def=dg.HourlyPartitionsDefinition("2026-03-01-00:00", end_date="2026-03-01-06:00"),
        automation_condition=lh.when_complete(lake=lake),
    )
    def report(context: dg.AssetExecutionContext, lake: lh.Lake, pyspark: LazyPySparkResource):
        rows = lake.pin(clean).read(pyspark.spark_session, *context.partition_time_window)
        return dg.MaterializeResult(metadata={"visits": rows.count()})

    return dg.Definitions(
        assets=[*lh.build_assets(pipeline=pipeline), report],
        jobs=[dg.define_asset_job("reports", [report])],
        sensors=[
            lh.build_landing_sensor(pipeline=pipeline, job=job),
            lh.build_snapshot_sensor(pipeline=pipeline, job=job),
        ],
        schedules=[
            lh.build_maintenance_schedule(pipeline=pipeline, cron="5 4 * * *", keep_runs="1ms", also_prune=["reports"])
        ],
        resources={
            "lake": lake,
            "pyspark": LazyPySparkResource(spark_config=lh.spark_config(lake)),
            "global_watermark": lh.GlobalWatermark(max_drift="2h", slice_mb=64, parallel_slices=2),
        },
    )
