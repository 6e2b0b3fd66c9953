"""`lakehouse dev`: Dagster and a warm Spark, started together, kept running and stopped together."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from lakehouse.cli.leftovers import end_leftovers, noted
from lakehouse.cli.processes import LOOPBACK, Child, free_port, is_free, is_listening
from lakehouse.cli.project import Project, Target
from lakehouse.cli.recompiling import DevCompiler, compile_apart
from lakehouse.cli.signals import interrupt_on_stop_signals
from lakehouse.cli.spark_server import SparkServer
from lakehouse.cli.supervisor import Supervised
from lakehouse.cli.terminal import out, talk
from lakehouse.dbt_projects.project import LOADED
from lakehouse.errors import LakehouseError, NotCompiled
from lakehouse.execution.context import Context
from lakehouse.home import VARIABLE, home
from lakehouse.logs import logged
from lakehouse.orchestration.cancelling import end_for_shutdown
from lakehouse.orchestration.runs import find_runs
from lakehouse.spark.setup.settings import REMOTE_VARIABLE, prepare_local_spark, remote_environment
from lakehouse.storage.catalogs.store import SQLITE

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
      success: 7
      failure: 7
  schedule:
    purge_after_days: 30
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
            end_leftovers()
            if not is_free(port):
                raise LakehouseError(f"Port {port} is in use. Choose another with --port.")
            yield
    except Timeout:
        raise LakehouseError(f"Another lakehouse dev or demo is running on {home()}. Stop it first.") from None


def serve(target: Target, port: int, meanwhile: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
    """Runs until Ctrl-C. `meanwhile` is entered once everything is up."""
    interrupt_on_stop_signals(is_usual_end=True)
    with suppress(KeyboardInterrupt), ExitStack() as running:
        project = _compiled(target)
        with talk.status("Starting Spark and Dagster"):
            children = _start(project, target, port, running)
        out.print(f"Dagster is at http://{LOOPBACK}:{port}", style="bold")
        talk.print(f"Data and logs are in {home()}. Ctrl-C stops everything.")
        running.enter_context(meanwhile())
        running.callback(_say_stopping)
        compiler = _compiler(project, target, port, running) if LOADED else None
        while True:
            if compiler:
                compiler.keep_compiled()
            for child in children:
                child.keep_running()
            time.sleep(1)


def _compiled(target: Target) -> Project:
    try:
        return Project.load(target)
    except LakehouseError as error:
        if not isinstance(error.__cause__, NotCompiled):
            raise
    talk.print("Compiling the dbt project.")
    if not compile_apart(target):
        raise LakehouseError("The dbt project does not compile.")
    LOADED.clear()
    return Project.load(target)


def _compiler(project: Project, target: Target, port: int, running: ExitStack) -> DevCompiler:
    lake = running.enter_context(project.resources["lake"].process_config_and_initialize_cm())
    return DevCompiler(target, Context(lake._store(), None), port)


def _start(project: Project, target: Target, port: int, running: ExitStack) -> list[Supervised]:
    resources = project.resources
    with resources["lake"].process_config_and_initialize_cm() as lake:
        if lake.catalog_properties().get("uri", "").startswith(SQLITE):
            lake.catalog()  # refuses a home that was copied or moved
    config = resources["pyspark"].spark_config
    env, children, ports = {**os.environ, VARIABLE: str(home())}, list[Supervised](), [port]
    if not (address := config.get("spark.remote") or env.get(REMOTE_VARIABLE)):
        prepare_local_spark(config := dict(config), [jar for pipeline in project.pipelines for jar in pipeline.jars])
        ports.append(spark_port := free_port())
        children.append(Supervised(partial(_start_spark, config, spark_port)))
        running.callback(children[-1].stop)
        address = f"sc://{LOOPBACK}:{spark_port}"
    env |= remote_environment(address)

    children.append(Supervised(partial(_start_dagster, target, port, env), _lost_storage))
    running.callback(_end_unfinished_runs, home() / "dagster")
    running.callback(children[-1].stop)

    # What cannot start the first time is set up wrongly, so it is not tried again.
    deadline = time.monotonic() + _SECONDS_TO_START
    while not all(map(is_listening, ports)):
        for supervised in children:
            supervised.child.require_alive()
        if time.monotonic() > deadline:
            raise LakehouseError(
                f"Spark or Dagster did not start in {_SECONDS_TO_START} s. Their logs are in {home() / 'logs'}."
            )
        time.sleep(1)
    return children


def _start_spark(config: Mapping[str, str], port: int) -> Child:
    server = SparkServer(config, home() / "logs" / "spark.log", port)
    with logged("Telling other commands of the warm Spark"):  # they then start one of their own
        server.announce()
    return noted(server)


def _start_dagster(target: Target, port: int, env: dict[str, str]) -> Child:
    dagster_home = _prepare_dagster(target)
    command = [sys.executable, "-m", "dagster", "dev", "--workspace", str(dagster_home / "workspace.yaml")]
    command += ["--host", LOOPBACK, "--port", str(port), "--log-level", "warning", "--live-data-poll-rate", "4000"]
    return noted(Child("Dagster", command, home() / "logs" / "dagster.log", env | {"DAGSTER_HOME": str(dagster_home)}))


def _lost_storage() -> str | None:
    return None if (home() / "dagster" / "workspace.yaml").exists() else "Dagster's folder was deleted."


def _prepare_dagster(target: Target) -> Path:
    folder = home() / "dagster"
    folder.mkdir(exist_ok=True)
    if not (folder / "dagster.yaml").exists():
        (folder / "dagster.yaml.new").write_text(_DAGSTER_YAML)  # a full disk must not leave it empty
        (folder / "dagster.yaml.new").replace(folder / "dagster.yaml")
    location = {"module_name": target.module, "working_directory": str(target.folder), "location_name": "lakehouse"}
    (folder / "workspace.yaml").write_text(json.dumps({"load_from": [{"python_module": location}]}))
    _end_unfinished_runs(folder)
    return folder


def _end_unfinished_runs(dagster_home: Path) -> None:
    """Cancels leftover runs. Only `dev` runs this Dagster, so they are dead, and sensors need not wait to learn it."""
    statuses = [dg.DagsterRunStatus[name] for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
    with dg.DagsterInstance.from_config(str(dagster_home)) as instance:
        for run in find_runs(instance, dg.RunsFilter(statuses=statuses)):
            end_for_shutdown(instance, run, "Stopped with lakehouse dev.")


def _say_stopping() -> None:
    with suppress(OSError):  # the terminal may be gone
        talk.print("Stopping.")
