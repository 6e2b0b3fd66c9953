"""`lakehouse dev`: Dagster and a warm Spark, started together and stopped together."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from lakehouse.cli.processes import LOOPBACK, Child, interrupt_on_stop_signals, is_free, is_listening
from lakehouse.cli.project import Project, Target
from lakehouse.cli.spark_server import SparkServer
from lakehouse.cli.terminal import out, talk
from lakehouse.errors import LakehouseError
from lakehouse.home import VARIABLE, home
from lakehouse.spark.settings import REMOTE_VARIABLE

_DAGSTER_YAML = """\
telemetry:
  enabled: false
nux:
  enabled: false
run_queue:
  dequeue_interval_seconds: 1
retention:
  sensor:
    purge_after_days:
      skipped: 1
"""
_SECONDS_TO_START = 300


def run_dev(module: str | None, port: int) -> None:
    with sole_owner(port):
        serve(Target.find(module), port)


@contextmanager
def sole_owner(port: int) -> Iterator[None]:
    home().mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(home() / "dev.lock", timeout=0):
            if not is_free(port):
                raise LakehouseError(f"Port {port} is in use. Choose another with --port.")
            yield
    except Timeout:
        raise LakehouseError(f"Another lakehouse dev or demo is running on {home()}. Stop it first.") from None


def serve(target: Target, port: int, meanwhile: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
    """Runs until Ctrl-C. `meanwhile` is entered once everything is up."""
    interrupt_on_stop_signals()
    with suppress(KeyboardInterrupt), ExitStack() as running:
        with talk.status("Starting Spark and Dagster"):
            children = _start(target, port, running)
        out.print(f"Dagster is at http://{LOOPBACK}:{port}", style="bold")
        talk.print(f"Data and logs are in {home()}. Ctrl-C stops everything.")
        running.enter_context(meanwhile())
        running.callback(_say_stopping)
        _watch(children, until=lambda: False)


def _start(target: Target, port: int, running: ExitStack) -> list[Child]:
    config = Project.load(target).resources["pyspark"].spark_config
    env, children, spark = {**os.environ, VARIABLE: str(home())}, list[Child](), None
    if REMOTE_VARIABLE not in env and "spark.remote" not in config:
        spark = SparkServer(config, home() / "logs" / "spark.log")
        running.callback(spark.stop, 5)
        children.append(spark)
        env[REMOTE_VARIABLE] = spark.address

    dagster_home = _prepare_dagster(target)
    command = [sys.executable, "-m", "dagster", "dev", "--workspace", str(dagster_home / "workspace.yaml")]
    command += ["--host", LOOPBACK, "--port", str(port), "--log-level", "warning", "--live-data-poll-rate", "4000"]
    dagster = Child("Dagster", command, home() / "logs" / "dagster.log", env | {"DAGSTER_HOME": str(dagster_home)})
    running.callback(_end_unfinished_runs, dagster_home)
    running.callback(dagster.stop, 5)
    children.append(dagster)

    deadline = time.monotonic() + _SECONDS_TO_START
    _watch(children, lambda: time.monotonic() > deadline or (is_listening(port) and (not spark or spark.is_ready)))
    if time.monotonic() > deadline:
        raise LakehouseError(
            f"Spark or Dagster did not start in {_SECONDS_TO_START} s. Their logs are in {home() / 'logs'}."
        )
    if spark:
        spark.announce()
    return children


def _prepare_dagster(target: Target) -> Path:
    folder = home() / "dagster"
    folder.mkdir(exist_ok=True)
    if not (folder / "dagster.yaml").exists():
        (folder / "dagster.yaml").write_text(_DAGSTER_YAML)
    location = {"module_name": target.module, "working_directory": str(target.folder), "location_name": "lakehouse"}
    (folder / "workspace.yaml").write_text(json.dumps({"load_from": [{"python_module": location}]}))
    _end_unfinished_runs(folder)
    return folder


def _end_unfinished_runs(dagster_home: Path) -> None:
    """Only we run this Dagster, so these runs are dead, and the sensors would wait for them for ever."""
    statuses = [dg.DagsterRunStatus[name] for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
    with dg.DagsterInstance.from_config(str(dagster_home)) as instance:
        for run in instance.get_runs(dg.RunsFilter(statuses=statuses)):
            instance.report_run_canceled(run, "Stopped with lakehouse dev.")


def _watch(children: list[Child], until: Callable[[], bool]) -> None:
    while not until():
        for child in children:
            child.require_alive()
        time.sleep(1)


def _say_stopping() -> None:
    with suppress(OSError):  # the terminal may be gone
        talk.print("Stopping.")
