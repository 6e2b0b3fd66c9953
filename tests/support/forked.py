"""Processes that start with the libraries already imported, which saves each of them seconds."""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path
from subprocess import CompletedProcess

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["lakehouse.orchestration.definitions", "pyspark.sql.connect.session", "pyiceberg.catalog.sql"]
)


def run_forked(function, *arguments, cwd, env=None):
    """As `subprocess.run` with its output captured."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = _FORKS.Process(target=_enter, args=(function, arguments, cwd, dict(env or os.environ), outputs))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in outputs))


def _enter(function, arguments, cwd, env, outputs):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.path[:] = [entry for entry in sys.path if entry]
    function(*arguments)
