"""The warm Spark: a Spark Connect server on loopback, which other commands in the same home find and use."""

import json
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from lakehouse.cli.idle_daemons import IdleDaemons
from lakehouse.cli.processes import LOOPBACK, Child, free_port, is_alive
from lakehouse.errors import LakehouseError
from lakehouse.home import home
from lakehouse.spark.setup.jars import require_java, spark_home
from lakehouse.spark.setup.settings import prepare_local_spark, remote_environment

_SECONDS_BETWEEN_LOOKS = 5


class SparkServer(Child):
    def __init__(self, config: Mapping[str, str], log: Path, port: int | None = None) -> None:
        require_java()
        self.port = port or free_port()
        self.address = f"sc://{LOOPBACK}:{self.port}"
        self._next_look, settings = 0.0, dict(config)
        prepare_local_spark(settings)
        # Connect lets anyone who can reach it run code.
        settings |= {"spark.connect.grpc.binding.address": LOOPBACK, "spark.connect.grpc.binding.port": str(self.port)}
        settings |= {"spark.connect.grpc.port.maxRetries": "0"}  # its clients know the port
        # In a private file, since every user of the machine can read a command line.
        properties = log.with_suffix(".properties")
        properties.parent.mkdir(parents=True, exist_ok=True)
        properties.touch(mode=0o600)
        properties.write_text("".join(f"{_escaped(k)}={_escaped(str(v))}\n" for k, v in settings.items()), "utf-8")
        command = [str(spark_home() / "bin" / "spark-submit"), "--properties-file", str(properties)]
        command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
        env = {
            "SPARK_LOCAL_IP": LOOPBACK,
            "PYSPARK_PYTHON": sys.executable,
            **os.environ,
            "SPARK_HOME": str(spark_home()),
        }
        for name in remote_environment(self.address):
            env.pop(name, None)
        super().__init__("Spark", command, log, env)
        self._daemons = IdleDaemons(psutil.Process(self.process.pid))

    def require_alive(self) -> None:
        """After a fatal error, or the loss of its master, Spark stops but its process goes on refusing requests."""
        super().require_alive()
        if time.monotonic() < self._next_look:
            return
        self._next_look, ports = time.monotonic() + _SECONDS_BETWEEN_LOOKS, set()
        with suppress(psutil.Error):  # It has just ended, which the next call tells.
            connections = psutil.Process(self.process.pid).net_connections("tcp")
            ports = {each.laddr[1] for each in connections if each.status == psutil.CONN_LISTEN and each.laddr}
        if ports == {self.port}:  # A running driver listens for its executors too.
            raise LakehouseError(f"Spark has stopped by itself. Its log is {self.log}.")
        self._daemons.end()

    def announce(self) -> None:
        started = psutil.Process(self.process.pid).create_time()
        _notice().write_text(json.dumps({"address": self.address, "pid": self.process.pid, "started": started}))

    def stop(self, grace_seconds: float) -> None:
        if running_server() == self.address:
            _notice().unlink()
        super().stop(grace_seconds)


def running_server() -> str | None:
    with suppress(OSError, ValueError, psutil.Error):  # there is no notice, or its server has gone
        notice = json.loads(_notice().read_text())
        process = psutil.Process(notice["pid"])
        if abs(process.create_time() - notice["started"]) < 2 and is_alive(process):
            return str(notice["address"])
    return None


def _notice() -> Path:
    return home() / "spark-server.json"


def _escaped(text: str) -> str:
    return "".join(f"\\{c}" if c in "\\=: #!" else "\\n" if c == "\n" else c for c in text)
