"""Keeps dbt projects compiled while tables run: when a file is saved, and when a macro would get another answer."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from lakehouse.cli.dbt import has_dbt, recompile
from lakehouse.cli.processes import LOOPBACK
from lakehouse.cli.project import Target
from lakehouse.cli.terminal import talk
from lakehouse.dbt_projects.compilation import COMMAND, Compilation, project_files
from lakehouse.dbt_projects.project import LOADED, DbtProject
from lakehouse.dbt_projects.staleness import edited_seed, why_stale
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.home import VARIABLE, home
from lakehouse.logs import logged

_SECONDS_BETWEEN_LOOKS = 5
# A table that has failed or is paused can keep a check failing, and compiling again does not mend that.
SECONDS_AFTER_NO_CHANGE = 60


def stale_projects(context: Context) -> Iterator[str]:
    for declared in filter(None, LOADED.values()):
        # Without dbt, a seed's mirror follows its rows with the types that it has.
        if cause := why_stale(context, declared) or (has_dbt() and edited_seed(declared)):
            yield cause


def compile_stale(context: Context, *, may_compile: bool) -> bool:
    """Returns whether a project has another compilation now. The definitions must then be loaded again."""
    if (cause := next(stale_projects(context), None)) is None:
        return False
    if not (may_compile and has_dbt()):
        raise LakehouseError(f"{cause} Run: {COMMAND}")
    talk.print(f"{cause} Compiling again.")
    before = [project.current() for project in LOADED]  # It raises after an edit, which no one has asked to deploy.
    return before != [recompile(project, context).compilation for project in LOADED]


@contextmanager
def ending_when_stale(context: Context, after_seconds: float) -> Iterator[None]:
    """Has a run that follows its inputs end when a project must be compiled again. It only warns if it cannot be."""
    has_ended = Event()

    def watch() -> None:
        has_ended.wait(after_seconds)
        while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
            with logged("Checking what dbt has compiled"):
                if cause := next(stale_projects(context), None):
                    if has_dbt() and not any(map(_is_edited, LOADED)):
                        context.should_end.set()
                    else:
                        talk.print(f"{cause} Run {COMMAND}, and start this again.", style="yellow")
                    return

    if LOADED:
        Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()


def _is_edited(project: DbtProject) -> bool:
    compilation = Compilation.read(project.path)
    return compilation is None or compilation.change_since(project.folder) is not None


def compile_apart(target: Target) -> bool:
    """In a process of its own, which reads the definitions anew and keeps dbt out of this one."""
    command = [sys.executable, "-m", "lakehouse", "dbt", "compile", "--module", target.module]
    environment = {**os.environ, VARIABLE: str(home())}
    return not subprocess.run(command, cwd=target.folder, stdout=subprocess.DEVNULL, env=environment).returncode


class DevCompiler:
    """Under `dev`, it compiles and then has Dagster load the new code."""

    def __init__(self, target: Target, context: Context, port: int) -> None:
        self._target, self._context, self._port = target, context, port
        self._compiled = {project: project.current() for project in LOADED}
        self._saved, self._next_look = self._times_saved(), 0.0

    def keep_compiled(self) -> None:
        with logged("Compiling the dbt project"):
            saved, cause = self._times_saved(), None
            if changed := saved ^ self._saved:
                cause = f"{min(changed)[0]} has changed."
            elif time.monotonic() >= self._next_look:
                self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
                cause = next(stale_projects(self._context), None)
            if cause:
                self._saved = saved
                talk.print(f"{cause} Compiling again.")
                self._compile()

    def _compile(self) -> None:
        if not compile_apart(self._target):
            LOADED.update(dict.fromkeys(LOADED))  # The next try comes when a file is saved.
            return
        before, self._compiled = self._compiled, {project: project.current() for project in LOADED}
        LOADED.update({project: project.declare(compilation) for project, compilation in self._compiled.items()})
        if self._compiled == before:
            self._next_look = time.monotonic() + SECONDS_AFTER_NO_CHANGE
            return
        from dagster_graphql import DagsterGraphQLClient  # It takes a second to load.

        DagsterGraphQLClient(LOOPBACK, self._port).reload_repository_location("lakehouse")
        talk.print("Dagster has the new code.")

    def _times_saved(self) -> set[tuple[str, int]]:
        watched = ((project.folder, compilation.watched) for project, compilation in self._compiled.items())
        files = (path for folder, names in watched for path in project_files(folder, names))
        return {(str(path), path.stat().st_mtime_ns) for path in files}
