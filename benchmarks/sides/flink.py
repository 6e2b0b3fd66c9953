"""The work in Flink SQL, from Iceberg's source to its sink, with state in RocksDB."""

import os
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes.util import find_library
from itertools import chain
from pathlib import Path

from pyspark.sql import SparkSession

import lakehouse as lh
from benchmarks.sides import batch
from benchmarks.sides.events import create_like
from benchmarks.sides.running import Running
from lakehouse.home import home
from lakehouse.spark.setup import jars
from lakehouse.spark.setup.catalog import QUICK_LOCAL_FILES, catalog_settings
from tests.support import maven

_PARTS = "clients table-api-java-bridge table-runtime table-planner-loader statebackend-rocksdb connector-files"
_COORDINATES = (
    *(f"org.apache.flink:flink-{part}:2.1.1" for part in _PARTS.split()),
    *(f"org.apache.flink:flink-{part}:2.1.1" for part in ("connector-base", "statebackend-changelog", "dstl-dfs")),
    "org.apache.iceberg:iceberg-flink-runtime-2.1:1.12.0",
)
_ADDRESSES = "rest.address rest.bind-address jobmanager.bind-host taskmanager.bind-host taskmanager.host"
_SETTINGS = {
    **dict.fromkeys(_ADDRESSES.split(), "127.0.0.1"),
    "parallelism.default": str(os.cpu_count()),
    "restart-strategy.type": "none",
    "state.backend.type": "rocksdb",
    "state.backend.rocksdb.use-bloom-filter": "true",  # most keys that are looked up are new
    "state.backend.rocksdb.compression.per.level": "NO_COMPRESSION;NO_COMPRESSION;LZ4_COMPRESSION",
    "taskmanager.network.memory.buffer-debloat.enabled": "true",  # or checkpoints queue behind a backlog
    "pipeline.object-reuse": "true",
    # Without this, each INSERT that reads the join gets a join of its own.
    "table.optimizer.reuse-optimize-block-with-digest-enabled": "true",
    "table.exec.state.ttl": "2min",  # for deduplication. The join and the windows clean up by event time.
    "execution.checkpointing.incremental": "true",
    "taskmanager.memory.managed.size": "2g",
    "table.local-time-zone": "UTC",
}
_LIVE = {"table.exec.sink.upsert-materialize": "NONE", "execution.checkpointing.min-pause": "1s"}
_HEAVY_RATE = 1000
_HEAVY = {
    "taskmanager.memory.managed.size": "10g",
    "state.backend.rocksdb.compaction.level.use-dynamic-size": "true",  # the join seeks through every level
    # Or each checkpoint flushes RocksDB, and compaction falls behind with the small files.
    "state.changelog.enabled": "true",
    "state.changelog.storage": "filesystem",
    "state.changelog.periodic-materialize.interval": "3min",
}


@contextmanager
def replaying() -> Iterator[Callable[[str], None]]:
    """One Java process for all replays, which so are warm."""
    command = _command("/dev/stdin", checkpoint_every="60s")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as flink:

        def run(*statements: str) -> None:
            for statement in statements:
                print(" ".join(statement.split()), file=flink.stdin, flush=True)
                if flink.stdout.readline() != "done\n":
                    raise SystemExit(f"Flink failed at: {statement}")

        def replay(namespace: str) -> None:
            _create_tables(namespace)
            run(*chain.from_iterable(_cleaned(namespace, name, key) for name, key in batch.KEYS.items()))
            run(_joined(namespace), _together(*_copies(namespace)))
            run(*_counted(namespace))

        try:
            run(_catalog())
            yield replay
        finally:
            flink.kill()


def start_live(namespace: str, rate: int) -> Running:
    """One job, which passes rows on in memory. The counts are upserted as they change."""
    spark, rates = SparkSession.active(), f"{namespace}.take_rate"
    spark.sql(f"CREATE NAMESPACE {namespace}")
    _create_tables(namespace)
    spark.sql(f"""CREATE OR REPLACE TABLE {rates} (
        window_start timestamp NOT NULL, title_id string NOT NULL, impressions bigint, plays bigint, take_rate double
    ) USING iceberg PARTITIONED BY (hours(window_start)) TBLPROPERTIES ('write.upsert.enabled' = 'true')""")
    spark.sql(f"ALTER TABLE {rates} SET IDENTIFIER FIELDS window_start, title_id")
    hour = "FLOOR(CAST(event_time AS TIMESTAMP_LTZ(6)) TO HOUR) AS shown_in"
    events = f"""CREATE VIEW events AS SELECT *, PROCTIME() AS seen FROM (
        SELECT {hour}, title_id, 1 AS shown, 0 AS played FROM {namespace}_impressions UNION ALL
        SELECT {hour}, title_id, 0, 1 FROM {namespace}_attributions WHERE playback_id IS NOT NULL
    )"""
    # Mini-batches would make deduplication give updates, which the join refuses. Windows of a second do their work.
    counts = f"""INSERT INTO lake.{rates}
        SELECT /*+ STATE_TTL('seconds' = '1d') */
            shown_in, title_id, sum(shown), sum(played), CAST(sum(played) AS DOUBLE) / nullif(sum(shown), 0)
        FROM (
            SELECT shown_in, title_id, sum(shown) AS shown, sum(played) AS played
            FROM TUMBLE(TABLE events, DESCRIPTOR(seen), INTERVAL '1' SECOND)
            GROUP BY window_start, window_end, shown_in, title_id
        ) `seconds` GROUP BY shown_in, title_id"""
    cleaned = chain.from_iterable(_cleaned(namespace, name, key, _following("1s")) for name, key in batch.KEYS.items())
    statements = [*cleaned, _joined(namespace), events, _together(*_copies(namespace), counts)]
    if rate < _HEAVY_RATE:
        return _start(statements, "2s", _LIVE)
    if not (allocator := find_library("jemalloc")):
        raise SystemExit("At this rate RocksDB needs jemalloc, as in Flink's own image. On Debian it is libjemalloc2.")
    changes = {"state.changelog.dstl.dfs.base-path": (home() / "checkpoints" / "changes").as_uri()}
    return _start(statements, "5s", _LIVE | _HEAVY | changes, LD_PRELOAD=allocator)


def start_hop(namespace: str) -> Running:
    spark = SparkSession.active()
    spark.sql(f"CREATE NAMESPACE {namespace}")
    create_like(f"{namespace}.messages", spark.table(f"raw.{namespace}"))
    source = f"lake.`raw`.`{namespace}` /*+ OPTIONS({_following('250ms')}) */"
    return _start([f"INSERT INTO lake.{namespace}.messages SELECT * FROM {source}"], "1s", {})


def _following(every: str) -> str:
    return f"'streaming'='true', 'monitor-interval'='{every}', 'starting-strategy'='TABLE_SCAN_THEN_INCREMENTAL'"


def _start(statements: Sequence[str], checkpoint_every: str, settings: Mapping[str, str], **variables: str) -> Running:
    """Each checkpoint is a commit."""
    (script := home() / "job.sql").write_text("\n".join(" ".join(s.split()) for s in [_catalog(), *statements]))
    command = [*_command(str(script), checkpoint_every), *chain.from_iterable(settings.items())]
    return Running("flink", command, **variables)


def _command(script: str, checkpoint_every: str) -> list[str]:
    borrowed = [*(jars.spark_home() / "jars").glob("hadoop-client-*.jar"), *jars.folder().glob("sqlite-jdbc-*.jar")]
    borrowed += (jars.spark_home() / "jars").glob("commons-logging-*.jar")
    borrowed += [jars.LOCAL_FILES.path, _hadoop_settings()]
    path = os.pathsep.join(map(str, [maven.fetch("flink-2.1.1-with-changelog", *_COORDINATES) / "*", *borrowed]))
    opened = [f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in ("lang", "nio", "time", "util")]
    settings = _SETTINGS | {
        "execution.checkpointing.interval": checkpoint_every,
        "execution.checkpointing.dir": (home() / "checkpoints" / "flink").as_uri(),
    }
    java = [jars.require_java(), "-Xmx4g", "-XX:+UseParallelGC", *opened, "-cp", path]
    return [*java, str(Path(__file__).with_name("RunSql.java")), script, *chain.from_iterable(settings.items())]


def _hadoop_settings() -> Path:
    """A folder for the class path, by which it writes local files as quickly as the sides on Spark."""
    (folder := home() / "hadoop").mkdir(exist_ok=True)
    setting = f"<name>fs.file.impl</name><value>{QUICK_LOCAL_FILES['fs.file.impl']}</value>"
    (folder / "core-site.xml").write_text(f"<configuration><property>{setting}</property></configuration>")
    return folder


def _lake() -> str:
    settings = catalog_settings("lake", lh.Lake().catalog_properties())
    given = {name: settings[f"spark.sql.catalog.lake.{name}"] for name in ("uri", "warehouse", "jdbc.schema-version")}
    given |= {"catalog-impl": "org.apache.iceberg.jdbc.JdbcCatalog", "cache-enabled": "false"}
    return ", ".join("'{}' = '{}'".format(name, value.replace("'", "''")) for name, value in given.items())


def _catalog() -> str:
    return f"CREATE CATALOG lake WITH ('type' = 'iceberg', {_lake()})"


def _create_tables(namespace: str) -> None:
    """With Spark, since Flink's DDL cannot partition by the hour."""
    raw = {name: SparkSession.active().table(f"raw.{name}") for name in batch.KEYS}
    attributions = batch.attribute(*raw.values())
    for name, rows in {**raw, "attributions": attributions, "take_rate": batch.take_rate(attributions)}.items():
        create_like(f"{namespace}.{name}", rows)


def _source(namespace: str, name: str, called: str) -> str:
    """It reads a file at a time in the order of event time, and takes its watermarks from their statistics."""
    types = {"event_time": "TIMESTAMP_LTZ(3)", "event_time_right": "TIMESTAMP_LTZ(6)"}
    columns = SparkSession.active().table(f"{namespace}.{name}").columns
    typed = ", ".join(f"{column} {types.get(column, 'STRING')}" for column in columns)
    return f"""CREATE TABLE {called} ({typed}, WATERMARK FOR event_time AS SOURCE_WATERMARK()) WITH (
        'connector' = 'iceberg', 'catalog-name' = 'lake', 'catalog-database' = '{namespace}',
        'catalog-table' = '{name}', 'watermark-column' = 'event_time', 'split-file-open-cost' = '{2**27}', {_lake()}
    )"""


def _cleaned(namespace: str, name: str, key: str, options: str = "") -> list[str]:
    columns = SparkSession.active().table(f"raw.{name}").columns
    hint = f"/*+ OPTIONS({options}) */" if options else ""
    return [
        _source("raw", name, called=f"{namespace}_raw_{name}"),
        f"""CREATE VIEW {namespace}_{name} AS SELECT {", ".join(columns)} FROM (
            SELECT *,
            ROW_NUMBER() OVER (PARTITION BY {key}, CAST(event_time AS TIMESTAMP_LTZ(6)) ORDER BY PROCTIME()) AS n
            FROM {namespace}_raw_{name} {hint} WHERE title_id IS NOT NULL
        ) WHERE n = 1""",
    ]


def _joined(namespace: str) -> str:
    return f"""CREATE VIEW {namespace}_attributions AS
        SELECT s.*, playback_id, CAST(p.event_time AS TIMESTAMP_LTZ(6)) AS event_time_right
        FROM {namespace}_impressions s LEFT JOIN {namespace}_playbacks p
        ON s.profile_id = p.profile_id AND s.title_id = p.title_id
        AND p.event_time BETWEEN s.event_time AND s.event_time + INTERVAL '6' HOUR"""


def _copies(namespace: str) -> list[str]:
    names = [*batch.KEYS, "attributions"]
    return [f"INSERT INTO lake.{namespace}.{name} SELECT * FROM {namespace}_{name}" for name in names]


def _together(*inserts: str) -> str:
    return f"EXECUTE STATEMENT SET BEGIN {'; '.join(inserts)}; END"


def _counted(namespace: str) -> list[str]:
    """A job of its own. Straight after the join, the window loses rows in some runs."""
    return [
        _source(namespace, "attributions", called=f"{namespace}_stored"),
        f"""INSERT INTO lake.{namespace}.take_rate
            SELECT window_start, title_id, count(*), count(playback_id), CAST(count(playback_id) AS DOUBLE) / count(*)
            FROM TUMBLE(TABLE {namespace}_stored, DESCRIPTOR(event_time), INTERVAL '1' HOUR)
            GROUP BY window_start, window_end, title_id""",
    ]
