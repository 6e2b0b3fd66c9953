"""Loads a user's definitions, and opens the lake and Spark that they describe."""

import importlib
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg
from dagster_pyspark import LazyPySparkResource, PySparkResource
from pyspark.sql import SparkSession

from lakehouse.cli import startup
from lakehouse.cli.signals import keeping_our_handler
from lakehouse.cli.spark_server import running_server
from lakehouse.declaring.options import did_you_mean
from lakehouse.declaring.table import Table
from lakehouse.declaring.views import InlinedView, Readable, tables_of, with_views_below
from lakehouse.demo import feed, template
from lakehouse.errors import DeclarationError, LakehouseError, SparkLost
from lakehouse.execution.context import Context
from lakehouse.home import home
from lakehouse.orchestration.assets import pipelines_in
from lakehouse.orchestration.resources import RESOURCE_KEYS, GlobalWatermark, Lake, open_context
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.runtime.pipeline import Pipeline, with_upstream
from lakehouse.spark.failures import explain
from lakehouse.spark.setup.class_archive import archiving_classes
from lakehouse.spark.setup.settings import REMOTE_VARIABLE, remote_environment


@dataclass(frozen=True)
class Target:
    """Where definitions are: a module, and the folder to import it from."""

    folder: Path
    module: str

    @classmethod
    def find(cls, given: str | None) -> "Target":
        if (demo_start := feed.start_of(home())) is not None:
            os.environ.setdefault(template.START_VARIABLE, demo_start)
        if given is None and not Path("definitions.py").exists():
            if demo_start is None:
                raise LakehouseError(
                    f"There is no definitions.py in {Path.cwd()}. Go to a project, name one with --module, "
                    "or start one with: lakehouse init DIR"
                )
            return cls(template.folder(), "definitions")
        if given is None or not given.endswith(".py"):
            return cls(Path.cwd(), given or "definitions")
        if not (path := Path(given).resolve()).is_file():
            raise LakehouseError(f"There is no file {given}.")
        return cls(path.parent, path.stem)


@dataclass(frozen=True)
class Project:
    tables: list[Table]
    resources: dict[str, Any]
    pipelines: list[Pipeline]

    @property
    def pipeline(self) -> Pipeline:
        """The one whose settings apply."""
        return self.pipelines[-1]

    @classmethod
    def load(cls, target: Target) -> "Project":
        definitions = _import_definitions(target)
        startup.loaded()
        pipelines = pipelines_in(definitions)
        tables = with_upstream(table for pipeline in pipelines for table in pipeline)
        if not tables:
            raise LakehouseError(f"{target.module} has no lakehouse tables. Make `defs` with lh.definitions([...]).")
        resources = dict(definitions.resources or {})
        if missing := sorted(RESOURCE_KEYS - resources.keys()):
            raise LakehouseError(f"The definitions in {target.module} lack the resources {', '.join(missing)}.")
        return cls(tables, resources, pipelines)

    @property
    def views(self) -> list[InlinedView]:
        return list(dict.fromkeys(view for pipeline in self.pipelines for view in pipeline.views))

    def readable(self, name: str) -> Readable:
        everything: list[Readable] = [*self.tables, *self.views]
        for found in everything:
            if found.name == name:
                return found
        if len(short := [each for each in everything if each.name.rpartition(".")[2] == name]) == 1:
            return short[0]
        raise LakehouseError(f"No table is named {name}.{did_you_mean(name, [each.name for each in everything])}")

    def selected(self, names: Sequence[str]) -> list[Table]:
        """The named tables with all that they need, and the checks on those. `name+` adds its readers."""
        if not names:
            return self.tables
        chosen = []
        for name in names:
            found = self.readable(name.strip("+"))
            chosen += tables_of(found)
            for table in self.tables if name.endswith("+") else ():
                if any(found in (each, *with_views_below(each.named)) for each in (table, *table.ancestors)):
                    chosen.append(table)
        needed = with_upstream(chosen)
        return [t for t in self.tables if t in needed or (t.checked and t.ancestors.issubset(needed))]

    def table(self, name: str) -> Table:
        if isinstance(found := self.readable(name), InlinedView):
            raise LakehouseError(
                f"{name} is a view, which stores nothing. Name a table that it reads, or that reads it."
            )
        return found


def rebuildable(project: Project, name: str, ranges: Ranges) -> Table:
    table = project.table(name)
    if not table.is_ours:
        raise LakehouseError(
            f"{name} is written by another engine, so it has nothing to rebuild. Backfill a table that reads it."
        )
    if not table.grain and ranges != ALL_TIME:
        raise LakehouseError(f"{name} has no partitions, so it has no ranges. Backfill it with --all.")
    return table


@contextmanager
def open_project(module: str | None, *, for_history: bool = False) -> Iterator[tuple[Project, Context]]:
    """Uses the warm Spark of a running `lakehouse dev`, or else starts one when it is first needed."""
    if address := os.environ.get(REMOTE_VARIABLE) or running_server():
        os.environ.update(remote_environment(address))
    project = Project.load(Target.find(module))
    with ExitStack() as stack:

        def resource(key: str) -> Any:
            declared = project.resources[key]
            return declared if _is_ready(declared) else stack.enter_context(declared.process_config_and_initialize_cm())

        class LateSpark:
            """Even an eager resource starts Spark only if this command needs it."""

            spark_config = getattr(project.resources["pyspark"], "spark_config", {})

            @property
            def spark_session(self) -> SparkSession:
                if not address:
                    stack.enter_context(archiving_classes(self.spark_config))
                with _quiet_jvm(), keeping_our_handler():
                    if type(project.resources["pyspark"]) in (PySparkResource, LazyPySparkResource):
                        # Dagster's own set-up would use the declared settings, without this command's changes.
                        session: SparkSession = LazyPySparkResource(spark_config=self.spark_config).spark_session
                    else:
                        session = resource("pyspark").spark_session
                    return session

        lake, alignment = resource("lake"), resource("global_watermark")
        rebuilds = project.pipeline.rebuilds if for_history else None
        context = open_context(
            project.pipeline, lake, LateSpark(), alignment, rebuilds.spark_config if rebuilds else None
        )
        context.tables, context.projects = project.tables, [pipeline.name for pipeline in project.pipelines]
        yield project, stack.enter_context(context)


def _is_ready(resource: object) -> bool:
    """Whether Dagster's set-up would change nothing. It starts an instance of its own, which takes half a second."""
    if type(resource) not in (Lake, GlobalWatermark):
        return False
    values = [*vars(resource).values(), *getattr(resource, "properties", {}).values()]
    return not any(isinstance(value, dg.EnvVar) or type(value).__name__ == "IntEnvVar" for value in values)


def _import_definitions(target: Target) -> dg.Definitions:
    sys.path.insert(0, str(target.folder))
    try:
        with redirect_stdout(sys.stderr):
            module = importlib.import_module(target.module)
            found = [getattr(module, "defs", None), *vars(module).values()]
            if callable(found[0]):  # @dg.definitions
                found[0] = found[0]()
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{target.module}.".startswith(f"{error.name}."):
            raise LakehouseError(f"There is no module {target.module} in {target.folder}.") from error
        raise LakehouseError(_with_users_line(error, target.folder)) from error
    for value in found:
        if isinstance(value, dg.Definitions):
            return value
    raise LakehouseError(f"{target.module} has no `defs`. Add: defs = lh.definitions([...], start=...)")


def _with_users_line(error: Exception, folder: Path) -> str:
    message = explain(error)
    if "SESSION_OR_CONTEXT_NOT_EXISTS" in message:
        message = (
            "This needs Spark, which does not run while definitions load. Move it into the table's function, "
            'or give a UDF its type as StringType(), not as "string".'
        )
    if isinstance(error, SyntaxError) or (isinstance(error, DeclarationError) and ".py:" in message):
        return message
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [f for f in frames if Path(f.filename).is_relative_to(folder) and not _is_library(f.filename)]
    return f"{own[-1].filename}:{own[-1].lineno}: {message}" if own else message


def _is_library(path: str) -> bool:
    return "site-packages" in path or Path(path).is_relative_to(Path(__file__).parents[1])


@contextmanager
def _quiet_jvm() -> Iterator[None]:
    """Redirects output while a JVM starts, so that it keeps writing to a log file and not to the terminal."""
    for logger in ("py4j", "DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)  # Unlike `disabled`, that holds for its children too.
    warnings.filterwarnings("ignore", module="pyspark")
    log = home() / "logs" / "spark-local.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    sys.stdout.flush()
    terminal = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with log.open("w") as file:
            for descriptor in terminal:
                os.dup2(file.fileno(), descriptor)
        yield
    except Exception as error:
        raise SparkLost(f"Spark did not start: {explain(error)} Its log is {log}.") from error
    finally:
        for descriptor, saved in terminal.items():
            os.dup2(saved, descriptor)
            os.close(saved)
