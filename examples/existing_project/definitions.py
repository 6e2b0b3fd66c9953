"""A Dagster project that was there first, with lakehouse added to it."""

import random
from datetime import UTC, datetime, timedelta

import dagster as dg
import pyarrow as pa
from dagster_pyspark import PySparkResource

import lakehouse as lh

START = datetime.now(UTC).date() - timedelta(days=3)
lake = lh.Lake()

# The project's own Spark resource, under its own key. lh.spark_config adds the catalog.
spark = PySparkResource(spark_config=lh.spark_config(lake) | {"spark.app.name": "shop"})


@dg.asset(key=["shop", "orders"], owners=["team:shop"])
def orders(lake: lh.Lake) -> None:
    """Stands for a job that was always there: it appends an order for each hour since its last run."""
    schema = pa.schema({"product": pa.string(), "cents": pa.int64(), "ordered_at": pa.timestamp("us", "UTC")})
    lake.catalog().create_namespace_if_not_exists("shop")
    table = lake.catalog().create_table_if_not_exists("shop.orders", schema)
    first, stored = datetime.fromisoformat(f"{START}T00:00Z"), table.scan().to_arrow()["ordered_at"].to_pylist()
    hours = (first + timedelta(hours=n) for n in range((datetime.now(UTC) - first) // timedelta(hours=1) + 1))
    new = [hour for hour in hours if hour not in stored]
    rows = [{"product": random.choice("abc"), "cents": 100 * (1 + hour.hour), "ordered_at": hour} for hour in new]
    table.append(pa.Table.from_pylist(rows, schema))


# What lakehouse adds: it streams from that table, and keeps another fresh.
streamed_orders = lh.external("shop.orders", event_time="ordered_at", partition="hour", asset_key=orders)
revenue = lh.aggregate(
    "sales.revenue",
    key="product",
    window="1h",
    metrics={"cents": lh.sum(streamed_orders, "cents")},
    description="Revenue by product and hour.",
    owners=["team:finance"],
)
pipeline = lh.Pipeline([revenue], start=START, name="sales")


@dg.asset(
    deps=[revenue.asset_key],
    partitions_def=dg.DailyPartitionsDefinition(str(START)),
    automation_condition=lh.when_complete(lake),
)
def daily_report(context: dg.AssetExecutionContext, lake: lh.Lake, spark: PySparkResource) -> dg.MaterializeResult:
    """An ordinary asset. It runs once a day of revenue is complete, and again if that day is repaired."""
    day = lake.pin(revenue).read(spark.spark_session, *context.partition_time_window)
    return dg.MaterializeResult(metadata={"cents": day.groupBy().sum("cents").first()[0] or 0})


defs = dg.Definitions(
    assets=[orders, daily_report, *lh.build_assets(pipeline)],
    sensors=[
        lh.build_snapshot_sensor(pipeline, lh.build_advance_job(pipeline)),
        dg.AutomationConditionSensorDefinition(
            "reports", target=[daily_report], use_user_code_server=True, default_status=dg.DefaultSensorStatus.RUNNING
        ),
    ],
    resources={"spark": spark, "pyspark": spark, "lake": lake, "global_watermark": lh.GlobalWatermark()},
)
