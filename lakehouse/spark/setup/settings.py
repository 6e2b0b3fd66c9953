"""Spark's settings: those that the engine relies on, and those of a Spark that is started from this machine."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from lakehouse.home import home
from lakehouse.spark.setup.catalog import SECRET_NAMES
from lakehouse.spark.setup.class_archive import add_class_archive
from lakehouse.spark.setup.durable import add_durable_files
from lakehouse.spark.setup.jars import BY_COORDINATES, CORE, Jar, ivy_settings, require_jars
from lakehouse.spark.setup.tls import add_key_stores

REMOTE_VARIABLE = "SPARK_REMOTE"

# These are part of `lh.spark_config`, so they apply to a user's own sessions too.
SESSION = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # Without it, Spark refuses the files that pandas writes.
}
# A run sets these on its session while it lasts. Substitution is off because Spark would replace ${...} even in quotes.
REQUIRED = SESSION | {"spark.sql.variable.substitute": "false", "spark.sql.ansi.enabled": "true"}
# Under other values of these, the same code gives other rows. So a run gives those that a session sets their defaults.
_OF_MEANING = """
    ansi.* binaryOutputStyle caseSensitive charAsVarchar chunkBase64String.enabled columnNameOfCorruptRecord
    decimalOperations.* function.* groupByAliases groupByOrdinal icu.* jsonGenerator.* lateralColumnAlias.* legacy.*
    mapKeyDedupPolicy orderByOrdinal parser.* preserveCharVarcharTypeInfo readSideCharPadding retainGroupColumns
    selfJoinAutoResolveAmbiguity storeAssignmentPolicy timestampType files.ignoreCorruptFiles files.ignoreMissingFiles
"""
BEARS_ON_MEANING = re.compile("|".join(f"spark.sql.{name}" for name in _OF_MEANING.split()))

_PACKAGES, _CLASS_PATH = "spark.jars.packages", "spark.driver.extraClassPath"
# These fix the heap's layout and return freed native memory to the system, so a server's size settles in minutes.
_MEMORY_OPTIONS = (
    "-XX:+UseParallelGC -XX:InitialRAMPercentage=100 -XX:-UseAdaptiveSizePolicy -XX:TrimNativeHeapInterval=30000"
)
# These raise the JIT's thresholds, or Java spends half of the first minutes' CPU on optimizing Spark's planner.
# Loops over rows still reach them.
_COMPILER_OPTIONS = (
    "-XX:Tier4InvocationThreshold=60000 -XX:Tier4MinInvocationThreshold=6000 "
    "-XX:Tier4CompileThreshold=150000 -XX:Tier4BackEdgeThreshold=200000"
)


def remote_environment(address: str) -> dict[str, str]:
    """Returns the variables that select Spark Connect. Without the second, a UDF made at import cannot run on it."""
    return {REMOTE_VARIABLE: address, "SPARK_CONNECT_MODE_ENABLED": "1"}


def local_settings(jars: Sequence[Jar] = CORE) -> dict[str, str]:
    """Returns the settings of a Spark on this machine: quiet, on loopback only, and sized for its cores."""
    log_config = Path(__file__).with_name("log4j2.properties").as_uri()
    java_options = f"-Dlog4j2.configurationFile={log_config} {_MEMORY_OPTIONS} {_COMPILER_OPTIONS}"
    extensions = {"spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"}
    return (_jar_settings(jars) | extensions if jars else {}) | {
        "spark.app.name": "lakehouse",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.driver.defaultJavaOptions": java_options,
        "spark.buffer.pageSize": "2m",  # By default each sort and broadcast takes 64 MiB, however few its rows.
        "spark.cleaner.periodicGC.interval": "1min",  # Only a full collection frees past batches' broadcasts.
        # Live batches must not queue behind the slices of a backfill.
        "spark.scheduler.mode": "FAIR",
        "spark.scheduler.allocation.file": Path(__file__).with_name("fair-pool.xml").as_uri(),
        "spark.redaction.regex": SECRET_NAMES,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": str(home() / "spark-warehouse"),
        "spark.sql.shuffle.partitions": str(os.cpu_count() or 2),
        # A query's batch runs some 60 generated classes. Compiling them anew takes a third of its time.
        "spark.sql.codegen.cache.maxEntries": "3000",
        # A join whose partitions turn out small uses a hash join, which takes half as long as sorting them.
        "spark.sql.adaptive.maxShuffledHashJoinLocalMapThreshold": "64m",
        "spark.sql.sources.parallelPartitionDiscovery.threshold": "10000",
        # A server that runs for days would otherwise keep the plans of its last thousand queries.
        "spark.sql.ui.retainedExecutions": "10",
        "spark.ui.retainedJobs": "10",
        "spark.ui.retainedStages": "10",
        "spark.sql.ui.explainMode": "simple",  # A query writes out its plan again after each of its stages.
        # These two would walk the stack for every column, the first in Python and the second in Java.
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.sql.dataFrameQueryContext.enabled": "false",
        "spark.broadcast.blockSize": "256k",  # Each scan and write takes a whole block to broadcast a few kilobytes.
    }


def cluster_settings(master: str, jars: Sequence[Jar]) -> dict[str, str]:
    """Returns the settings of a driver on this machine, which adds executors for a backlog and then releases them."""
    return (
        local_settings(jars)
        | _jar_settings(jars, ships=True)
        | {
            "spark.master": master,
            "spark.dynamicAllocation.enabled": "true",
            "spark.dynamicAllocation.minExecutors": "1",
            # Without these timeouts, shuffle files and checkpoints would keep an executor alive for ever.
            "spark.dynamicAllocation.shuffleTracking.enabled": "true",
            "spark.dynamicAllocation.shuffleTracking.timeout": "60s",
            "spark.dynamicAllocation.cachedExecutorIdleTimeout": "10min",
            "spark.sql.shuffle.partitions": "200",  # Adaptive execution merges the small ones.
            "spark.shuffle.sort.bypassMergeThreshold": "16",  # Otherwise each small batch would open 200 files.
            "spark.broadcast.blockSize": "4m",
        }
    )


def prepare_local_spark(config: dict[str, str], also: Sequence[Jar] = ()) -> None:
    """Checks Java and fetches the jars before a local Spark starts, since Spark would fail with only a stack trace.

    `also` are jars that the tables need, of which the settings may not know.
    """
    if "lakehouse" in config.get("spark.driver.defaultJavaOptions", "") and "spark.remote" not in config:
        add_key_stores(config)
        _add_jars(config, also)
        packages = config.get(_PACKAGES, "").split(",")
        require_jars(jars := [BY_COORDINATES[name] for name in packages if name in BY_COORDINATES])
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        if len(jars) == len(packages):
            del config[_PACKAGES]
            config.update(_jar_settings(jars, ships=not config.get("spark.master", "local").startswith("local")))
        add_durable_files(config)
        add_class_archive(config)


def _add_jars(config: dict[str, str], jars: Sequence[Jar]) -> None:
    if _PACKAGES in config:
        config[_PACKAGES] = ",".join(dict.fromkeys([*config[_PACKAGES].split(","), *(jar.coordinates for jar in jars)]))
    elif missing := [jar for jar in jars if str(jar.path) not in config.get(_CLASS_PATH, "")]:
        require_jars(missing)
        for name, more in _jar_settings(missing, ships="spark.jars" in config).items():
            config[name] = (os.pathsep if name == _CLASS_PATH else ",").join(filter(None, [config.get(name), more]))


def _jar_settings(jars: Sequence[Jar], *, ships: bool = False) -> dict[str, str]:
    if not all(jar.path.exists() for jar in jars):
        packages = ",".join(jar.coordinates for jar in jars)
        mirror = {"spark.jars.ivySettings": settings} if (settings := ivy_settings()) else {}
        return mirror | {_PACKAGES: packages, "spark.jars.excludes": "software.amazon.awssdk:bundle"}
    shipped = {"spark.jars": ",".join(jar.path.as_uri() for jar in jars)} if ships else {}
    return shipped | {_CLASS_PATH: os.pathsep.join(str(jar.path) for jar in jars)}
