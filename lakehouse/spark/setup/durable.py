"""Has a Spark on this machine sync each local file of the lake as it closes it.

Spark commits to the catalog by itself, so nothing outside it could sync a metadata file before the catalog names it.
Neither Hadoop nor Iceberg has a setting for that. Spark's own compiler builds the class, so no JDK is needed.
"""

import hashlib
import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from lakehouse.errors import SetupError
from lakehouse.home import home
from lakehouse.spark.setup.jars import LOCAL_FILES, require_jars, require_java, spark_home

# A session of Spark Connect does not show its class path, so this setting names the class.
FILE_SYSTEM = "spark.lakehouse.fileSystem"

_SOURCE = Path(__file__).with_name("DurableFiles.java")
_COMPILER = "org.codehaus.commons.compiler.samples.CompilerDemo"
_CLASS_PATH, _END_OF_PATH = "spark.driver.extraClassPath", "SPARK_DIST_CLASSPATH"


def add_durable_files(config: dict[str, str]) -> None:
    """Puts the class on the path of a Spark that is about to start."""
    config[_CLASS_PATH] = _extended(config.get(_CLASS_PATH, ""), LOCAL_FILES.path)
    # Its folder differs between projects, which can share an archive of the classes before it only if it comes last.
    os.environ[_END_OF_PATH] = _extended(os.environ.get(_END_OF_PATH, ""), _compiled())
    config[FILE_SYSTEM] = "lakehouse.DurableFiles"


def _extended(class_path: str, entry: Path) -> str:
    return os.pathsep.join(dict.fromkeys(filter(None, [*class_path.split(os.pathsep), str(entry)])))


def _compiled() -> Path:
    folder = home() / f".classes-{hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:12]}"
    if folder.exists():
        return folder
    require_jars([LOCAL_FILES])
    needed = os.pathsep.join([str(LOCAL_FILES.path), *_of_spark("hadoop-client", "slf4j-api")])
    compiler = [require_java(), "-cp", os.pathsep.join(_of_spark("janino", "commons-compiler")), _COMPILER]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (built := Path(scratch, "classes")).mkdir()
        done = subprocess.run([*compiler, "-classpath", needed, "-d", built, _SOURCE], capture_output=True, text=True)
        if done.returncode:
            raise SetupError(f"Spark's compiler failed on {_SOURCE}: {done.stderr.strip()} Install lakehouse again.")
        for path in built.rglob("*.class"):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        with suppress(OSError):  # Another process has just done the same.
            built.rename(folder)
    return folder


def _of_spark(*jars: str) -> list[str]:
    return [str(path) for jar in jars for path in (spark_home() / "jars").glob(f"{jar}-*.jar")]
