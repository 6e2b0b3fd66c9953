"""Spark may stop while its process lives on, and leaves processes of its own behind."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from lakehouse.cli.processes import free_port, is_listening
from lakehouse.cli.spark_server import SparkServer
from lakehouse.cli.supervisor import Supervised
from lakehouse.spark.setup.jars import spark_home
from lakehouse.spark.setup.settings import local_settings
from tests.support.demo import eventually


def test_a_spark_that_has_stopped_itself_is_started_again(tmp_path, monkeypatch):
    def ask(sql):
        eventually(lambda: spark.keep_running() or is_listening(port))
        session = SparkSession.builder.remote(spark.child.address).create()
        session.client.set_retry_policies([])
        try:
            return session.sql(sql).collect()[0][0]
        finally:
            session.release_session_on_close = False
            session.stop()

    source, port, settings = Path(__file__).with_name("Stopper.java"), free_port(), local_settings()
    subprocess.run(["javac", "-proc:none", "-cp", f"{spark_home()}/jars/*", "-d", tmp_path, source], check=True)
    settings["spark.driver.extraClassPath"] += f"{os.pathsep}{tmp_path}"
    monkeypatch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")
    monkeypatch.setattr("lakehouse.cli.spark_server._SECONDS_BETWEEN_LOOKS", 0)
    spark = Supervised(lambda: SparkServer(settings, tmp_path / "spark.log", port))
    try:
        assert ask("SELECT 1") == 1
        (first := spark.child).require_alive()
        with suppress(PySparkException):  # It may stop before it answers.
            ask("SELECT java_method('Stopper', 'stop')")
        eventually(lambda: spark.keep_running() or spark.child is not first, seconds=60)
        assert first.process.poll() is not None
        assert ask("SELECT 2") == 2
    finally:
        spark.stop()


def test_an_idle_python_daemon_is_ended_and_its_session_still_runs_python(tmp_path, monkeypatch):
    def daemons():
        spark.require_alive()
        return [child for child in psutil.Process(spark.process.pid).children() if child.status() != "zombie"]

    def through_python():
        return session.range(0, 3, 1, 1).mapInArrow(lambda batches: batches, "id long").count()

    monkeypatch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")
    monkeypatch.setattr("lakehouse.cli.spark_server._SECONDS_BETWEEN_LOOKS", 0)
    # Its workers then end at once, and not after a minute.
    spark = SparkServer(local_settings() | {"spark.python.worker.reuse": "false"}, tmp_path / "spark.log")
    try:
        eventually(lambda: is_listening(spark.port))
        session = SparkSession.builder.remote(spark.address).create()
        assert through_python() == 3
        (daemon,) = daemons()
        eventually(lambda: not daemon.children(), seconds=30)
        assert daemons() == [daemon]
        monkeypatch.setattr("lakehouse.cli.idle_daemons._SECONDS_IDLE", 0)
        eventually(lambda: not daemons(), seconds=30)
        assert through_python() == 3
        session.stop()
    finally:
        spark.stop(5)
