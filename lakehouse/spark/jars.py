"""Finds Java, and the jars that Spark needs for Iceberg and Kafka, fetching them once by their coordinates."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs
import pyspark

from lakehouse.errors import SetupError

FOLDER_VARIABLE = "LAKEHOUSE_JARS"
JAVA_VERSIONS = (17, 21)


class Jar(NamedTuple):
    group: str
    artifact: str
    version: str
    sha256: str

    @property
    def coordinates(self) -> str:
        return f"{self.group}:{self.artifact}:{self.version}"

    @property
    def path(self) -> Path:
        return folder() / f"{self.artifact}-{self.version}.jar"


JARS = (
    Jar(
        "org.apache.iceberg",
        "iceberg-spark-runtime-4.1_2.13",
        "1.12.0",
        "3123c3798af642dd537230923548e013ef41cc28b6626e5225808cf5670a0f82",
    ),
    Jar("org.xerial", "sqlite-jdbc", "3.54.1.0", "f8dce420a6016278497f4f0560f65602b9db858de141b541cf91a4644ebe4639"),
    Jar(
        "org.apache.spark",
        "spark-sql-kafka-0-10_2.13",
        "4.1.4",
        "94f9514f64b319aa31c3b2061bf2fb75700f82e14845fda71337a13696855710",
    ),
    Jar(
        "org.apache.spark",
        "spark-token-provider-kafka-0-10_2.13",
        "4.1.4",
        "b641257bf720279865206a9cd8d69691c8004bc18e653829c6e1aa1d748c6716",
    ),
    Jar(
        "org.apache.kafka", "kafka-clients", "3.9.1", "7568b998572d256f0b7bc0afdc1b7a2588b8b08415c62ce314c864a6851ae9d9"
    ),
    Jar(
        "org.apache.commons",
        "commons-pool2",
        "2.12.1",
        "5273c8bc8c0dca2211175c0d27efbd7228efae99689aac001a8e1ef8e872e9ef",
    ),
)


def folder() -> Path:
    chosen = os.environ.get(FOLDER_VARIABLE)
    return Path(chosen).expanduser().resolve() if chosen else platformdirs.user_cache_path("lakehouse") / "jars"


def spark_home() -> Path:
    return Path(pyspark.__file__).parent


def missing_jars() -> list[Jar]:
    return [jar for jar in JARS if not jar.path.exists()]


def require_java() -> str:
    """The Java that Spark will use."""
    java_home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=str(Path(java_home, "bin")) if java_home else None)
    advice = "Install Java 17 or 21, and put it on PATH or set JAVA_HOME."
    if java is None:
        raise SetupError(f"Spark needs Java, and {'JAVA_HOME' if java_home else 'PATH'} has none. {advice}")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', banner)
    if version is None or int(version[1]) not in JAVA_VERSIONS:
        found = f"is Java {version[1]}" if version else "does not run"
        raise SetupError(f"Spark 4.1 cannot use {java}, which {found}. {advice}")
    return java


def require_jars() -> None:
    java = require_java()
    for jar in missing_jars():
        _fetch(jar, java)


def _fetch(jar: Jar, java: str) -> None:
    """With Spark's own resolver, and then with Maven, which knows the user's mirrors and proxies."""
    folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder()) as scratch:
        fetched = Path(scratch, jar.path.name)
        ivy = next((spark_home() / "jars").glob("ivy-*.jar"))
        resolve = ["-cache", "cache", "-notransitive", "-dependency", jar.group, jar.artifact, jar.version]
        commands = [
            [java, "-jar", str(ivy), *resolve, "-confs", "master", "-retrieve", "[artifact]-[revision].[ext]"],
            ["mvn", "-q", "-B", "dependency:copy", f"-Dartifact={jar.coordinates}", "-DoutputDirectory=."],
        ]
        for command in commands:
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(command, cwd=scratch, capture_output=True, timeout=600)
            if fetched.exists() and hashlib.sha256(fetched.read_bytes()).hexdigest() == jar.sha256:
                fetched.replace(jar.path)
                return
    raise SetupError(
        f"Could not download {jar.coordinates}. Check the network, or put {jar.path.name} in {folder()} "
        f"(or in the folder that {FOLDER_VARIABLE} names)."
    )


if __name__ == "__main__":
    try:
        require_jars()
    except SetupError as error:
        raise SystemExit(str(error)) from None
