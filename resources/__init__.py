"""Where it runs: the lake, Spark and the global watermark."""

from dagster_pyspark import LazyPySparkResource

import lakehouse as lh

lake = lh.Lake()

resources = {
    "lake": lake,
    "pyspark": LazyPySparkResource(spark_config=lh.spark_config(lake)),
    "global_watermark": lh.GlobalWatermark(max_drift="6h"),
}
