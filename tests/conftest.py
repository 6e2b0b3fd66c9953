"""One Spark Connect server serves every test. Each test has its own session and its own lake."""

import os
import time

import pytest
from pyspark.sql import SparkSession

from lakehouse.cli.spark_server import SparkServer
from lakehouse.spark.settings import local_settings
from tests.support.lake import Lake

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("LAKEHOUSE_HOME", str(tmp_path / "home"))
    for name in ("SPARK_REMOTE", "SPARK_CONNECT_MODE_ENABLED", "DAGSTER_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def spark_address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    settings = local_settings() | {"spark.sql.warehouse.dir": str(folder)}
    # For a few rows, compiling costs far more than it saves. The demo's tests run Spark as users get it.
    settings["spark.driver.defaultJavaOptions"] += " -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m"
    settings |= {"spark.sql.codegen.wholeStage": "false", "spark.sql.codegen.factoryMode": "NO_CODEGEN"}
    server = SparkServer(settings, folder / "spark.log")
    try:
        while not server.is_ready:
            server.require_alive()
            time.sleep(0.2)
        yield server.address
    finally:
        server.stop(5)


@pytest.fixture
def spark(spark_address, monkeypatch):
    monkeypatch.setenv("SPARK_REMOTE", spark_address)
    monkeypatch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")
    session = SparkSession.builder.remote(spark_address).create()
    yield session
    session.stop()


@pytest.fixture
def lake(home, spark):
    return Lake(home, spark)
