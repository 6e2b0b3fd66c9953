"""One Spark Connect server serves every test. Each test has its own session and its own lake."""

import os
import signal
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest
from pyspark.sql import SparkSession
from pyspark.sql.connect.session import SparkSession as ConnectSession

from lakehouse.cli.processes import is_listening
from lakehouse.cli.spark_server import SparkServer
from lakehouse.planning.inputs import Limits
from lakehouse.spark.setup.settings import local_settings
from tests.support.broker import Broker
from tests.support.lake import UNCOMPILED, Lake

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
# Only the shared Spark lives long enough for Java's optimizing compiler to repay its time.
os.environ.setdefault("SPARK_SUBMIT_OPTS", "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m")

# Collecting an old session shuts down a thread pool that all share. That deadlocks if it interrupts a use of the pool.
del ConnectSession.__del__

# A shell's background job ignores Ctrl-C. Dagster copies that to SIGTERM, and then cannot end the processes of a step.
signal.signal(signal.SIGINT, signal.default_int_handler)

_SPARK = pytest.StashKey()


def shared_spark(config):
    """Its port and its log. It may still be starting."""
    if _SPARK not in config.stash:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = UNCOMPILED | {"spark.sql.warehouse.dir": str(folder), "spark.master": "local[4]"}
        with patch.dict(os.environ, SPARK_SUBMIT_OPTS=""):
            server = SparkServer(local_settings() | settings, folder / "spark.log")
        stack.callback(server.stop, 5)
        config.stash[_SPARK] = server.port, str(server.log)
    return config.stash[_SPARK]


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    if "not spark" not in node.config.option.markexpr:
        node.workerinput["spark"] = shared_spark(node.config)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "spark_server" in item.fixturenames:
            item.add_marker("spark")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("LAKEHOUSE_HOME", str(tmp_path / "home"))
    for name in ("SPARK_REMOTE", "SPARK_CONNECT_MODE_ENABLED", "DAGSTER_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def spark_server(pytestconfig):
    """Its address and its log."""
    port, log = getattr(pytestconfig, "workerinput", {}).get("spark") or shared_spark(pytestconfig)
    deadline = time.monotonic() + 180
    while not is_listening(port):
        assert time.monotonic() < deadline, Path(log).read_text()
        time.sleep(0.2)
    return f"sc://127.0.0.1:{port}", Path(log)


@pytest.fixture
def spark(spark_server, monkeypatch):
    monkeypatch.setenv("SPARK_REMOTE", spark_server[0])
    monkeypatch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")
    session = SparkSession.builder.remote(spark_server[0]).create()
    yield session
    session.stop()


@pytest.fixture
def compiled(spark, monkeypatch):
    """The session generates code for its queries, as it does for all but users' tiniest steps."""
    monkeypatch.setattr("lakehouse.spark.setup.tuning._FOR_TINY_STEPS", {})
    for name, value in zip(UNCOMPILED, ("true", "FALLBACK"), strict=True):
        spark.conf.set(name, value)
    assert "*(1)" in spark.sql("EXPLAIN SELECT id + 1 FROM range(3)").collect()[0][0]


@pytest.fixture
def lake(home, spark):
    return Lake(home, spark)


@pytest.fixture(params=[True, False], ids=["tiny", "not tiny"])
def is_tiny(request, lake):
    """A few rows take shorter ways than many do. This sends them both ways."""
    if not request.param:
        lake.context.limits = Limits(tiny_bytes=0, fetched_rows=0)
    return request.param


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("kafka"))
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()
