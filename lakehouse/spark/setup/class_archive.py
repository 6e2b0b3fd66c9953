"""Has Java map Spark's classes from an archive, and not load each from a jar. That nearly halves the work of a start.

A command that finds no archive has its Spark list the classes that it loads, and leaves a process to make one from
that. Java checks an archive against its jars, and does without one that does not fit.
"""

import hashlib
import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from lakehouse.logs import logged
from lakehouse.spark.setup.jars import require_java, spark_home

_OPTIONS, _CLASS_PATH = "spark.driver.defaultJavaOptions", "spark.driver.extraClassPath"
_MAX_ARCHIVES = 3  # Each takes 200 MB, and serves one installation.
_SECONDS_BETWEEN_TRIES = 86_400
_FEW_CLASSES = 12_000  # A Spark that has loaded fewer has run no query.


def folder() -> Path:
    return platformdirs.user_cache_path("lakehouse") / "classes"


def add_class_archive(config: dict[str, str]) -> None:
    if (archive := _archive(config)).exists() and str(archive) not in config[_OPTIONS]:
        config[_OPTIONS] += f' "-XX:SharedArchiveFile={archive}" -Xlog:cds=off'


@contextmanager
def archiving_classes(config: dict[str, str]) -> Iterator[None]:
    """Start Spark inside."""
    listed = None
    if "lakehouse" in config.get(_OPTIONS, "") and "spark.remote" not in config:
        with logged("Preparing an archive of Spark's classes", logging.INFO):  # The folder may be read-only.
            if listed := _new_list(_archive(config)):
                config[_OPTIONS] += f' "-XX:DumpLoadedClassList={listed}"'
    try:
        yield
    finally:
        if listed:
            with logged("Making an archive of Spark's classes"):
                _start_making(listed, config.get(_CLASS_PATH, ""))


def _archive(config: dict[str, str]) -> Path:
    """Its name changes with any of the files that Java checks it against."""
    paths = [require_java(), str(spark_home() / "jars"), *config.get(_CLASS_PATH, "").split(os.pathsep)]
    files = [(path, path.stat().st_mtime_ns) for each in paths if each and (path := Path(each).resolve()).exists()]
    return folder() / f"{hashlib.sha256(repr(files).encode()).hexdigest()[:16]}.jsa"


def _new_list(archive: Path) -> Path | None:
    """Returns None if there is an archive, or if another command has tried to make one within a day."""
    listed = archive.with_suffix(".list")
    if archive.exists() or (listed.exists() and time.time() - listed.stat().st_mtime < _SECONDS_BETWEEN_TRIES):
        return None
    folder().mkdir(parents=True, exist_ok=True)
    listed.write_text("")
    return listed


def _start_making(listed: Path, class_path: str) -> None:
    if len(listed.read_text().splitlines()) < _FEW_CLASSES:
        listed.unlink()
        return
    nowhere = subprocess.DEVNULL
    command = [sys.executable, "-m", __name__, str(listed), class_path]
    subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, cwd=folder(), start_new_session=True)


def make(listed: Path, class_path: str) -> None:
    """Spark's own script starts Java, so that the jars are in the order in which it will find them again."""
    unfinished, whole_lines = listed.with_suffix(".unfinished"), listed.with_suffix(".whole")
    whole_lines.write_text(listed.read_text().rpartition("\n")[0] + "\n")  # Spark may still be adding to it.
    options = f'-Xshare:dump "-XX:SharedClassListFile={whole_lines}" "-XX:SharedArchiveFile={unfinished}"'
    command = [str(spark_home() / "bin" / "spark-submit"), "--driver-class-path", class_path]
    # Java refuses folders on the path. Those that these variables add come last, and it needs only the start.
    env = {name: text for name, text in os.environ.items() if not name.endswith(("_CLASSPATH", "_CONF_DIR"))}
    env |= {"SPARK_HOME": str(spark_home()), "SPARK_SUBMIT_OPTS": f"{options} -XX:+UseParallelGC"}
    subprocess.run([*command, "--version"], env=env, check=True)
    with unfinished.open("rb") as file:
        os.fsync(file.fileno())
    unfinished.replace(listed.with_suffix(".jsa"))
    whole_lines.unlink()
    for old in sorted(folder().glob("*.list"), key=lambda path: path.stat().st_mtime)[:-_MAX_ARCHIVES]:
        for path in folder().glob(f"{old.stem}.*"):
            path.unlink()


if __name__ == "__main__":
    os.nice(19)
    make(Path(sys.argv[1]), sys.argv[2])
