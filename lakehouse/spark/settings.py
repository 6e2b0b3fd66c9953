"""Spark's settings: those that the engine relies on, the catalog's, and those of a local Spark."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from lakehouse.home import home
from lakehouse.spark.jars import JARS, missing_jars, require_jars

REMOTE_VARIABLE = "SPARK_REMOTE"

# Set on whatever session a run is given, for as long as the run lasts.
REQUIRED = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # without it Spark refuses the files that pandas writes
}

_PACKAGES = ",".join(jar.coordinates for jar in JARS)
_SQLITE = "sqlite:///"


def catalog_settings(name: str, properties: Mapping[str, str]) -> dict[str, str]:
    """Spark's settings for the catalog that these PyIceberg properties describe."""
    settings = dict(properties)
    uri = settings.get("uri", "")
    if uri.startswith(_SQLITE):
        path = Path(uri.removeprefix(_SQLITE).partition("?")[0]).resolve()
        settings["type"] = "jdbc"
        settings["uri"] = f"jdbc:sqlite:file:{quote(str(path))}?busy_timeout=60000"
        settings["jdbc.schema-version"] = "V1"
    elif "type" not in settings:
        settings["type"] = "hive" if uri.startswith("thrift") else "rest"
    settings["cache-enabled"] = "false"  # PyIceberg commits behind Spark's back
    prefix = f"spark.sql.catalog.{name}"
    return {prefix: "org.apache.iceberg.spark.SparkCatalog"} | {f"{prefix}.{k}": v for k, v in settings.items()}


def local_settings(*, iceberg: bool = True) -> dict[str, str]:
    """For a Spark on this machine: quiet, on loopback only, and sized for its cores."""
    log_config = Path(__file__).with_name("log4j2.properties").as_uri()
    extensions = {"spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"}
    return (_jar_settings() | extensions if iceberg else {}) | {
        "spark.app.name": "lakehouse",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.driver.defaultJavaOptions": f"-Dlog4j2.configurationFile={log_config} -XX:+UseParallelGC",
        # Live batches must not queue behind the slices of a backfill.
        "spark.scheduler.mode": "FAIR",
        "spark.scheduler.allocation.file": Path(__file__).with_name("fair-pool.xml").as_uri(),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": str(home() / "spark-warehouse"),
        "spark.sql.shuffle.partitions": str(os.cpu_count() or 2),
        "spark.sql.sources.parallelPartitionDiscovery.threshold": "10000",
        # A server that runs for days would otherwise keep the plans of its last thousand queries.
        "spark.sql.ui.retainedExecutions": "10",
        "spark.ui.retainedJobs": "10",
        "spark.ui.retainedStages": "10",
        "spark.python.sql.dataFrameDebugging.enabled": "false",  # walks the stack for every column
    }


def prepare_local_spark(config: dict[str, str]) -> None:
    """Checks Java and fetches the jars before a local Spark starts, which would only print a stack trace."""
    if "lakehouse" in config.get("spark.driver.defaultJavaOptions", "") and "spark.remote" not in config:
        require_jars()
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        if config.get("spark.jars.packages") == _PACKAGES:
            del config["spark.jars.packages"]
            config.update(_jar_settings())


def _jar_settings() -> dict[str, str]:
    if missing_jars():
        return {"spark.jars.packages": _PACKAGES}
    return {"spark.driver.extraClassPath": os.pathsep.join(str(jar.path) for jar in JARS)}
