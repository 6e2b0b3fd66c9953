"""Finds Java, and the jars that Spark needs beyond its own, fetching them once by their coordinates."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import platformdirs
import pyspark

from lakehouse.errors import SetupError
from lakehouse.logs import log

FOLDER_VARIABLE = "LAKEHOUSE_JARS"
SETTINGS_VARIABLE = "LAKEHOUSE_IVY_SETTINGS"
JAVA_VERSIONS = (17, 21)

_MODULE = (
    '<ivy-module version="2.0" xmlns:m="http://ant.apache.org/ivy/maven">'
    '<info organisation="lakehouse" module="jars"/><dependencies>{}</dependencies></ivy-module>'
)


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


# Without its native library, Hadoop starts two `chmod` processes for each local file that it writes. This does not.
LOCAL_FILES = Jar(
    "com.globalmentor",
    "hadoop-bare-naked-local-fs",
    "0.1.0",
    "e0cc30fb0531eb0b59468dc0abf5b257533d2365b5e9f45e795edd707aa78c62",
)
CORE = (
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
        "org.apache.spark",
        "spark-avro_2.13",
        "4.1.4",
        "696c36bed6eee622e411b6889d7a849f12332761685c3d2947ec7bd4f756cf8f",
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
    LOCAL_FILES,
)
POSTGRES = (
    Jar("org.postgresql", "postgresql", "42.7.15", "9776fca62dfc84f312d5c1aff9791f6f3cf56d518a8eca4a3a8dca7a95ef8881"),
)
# Hadoop reads landed files from S3. Instead of its 640 MB AWS SDK, it gets the two parts that Iceberg's bundle lacks.
S3 = (
    Jar(
        "org.apache.iceberg",
        "iceberg-aws-bundle",
        "1.12.0",
        "dd7e49ffa4ac9b215bed846581991259e3aec9bb2fa08d6cec029c46cd66d957",
    ),
    Jar("org.apache.hadoop", "hadoop-aws", "3.4.2", "d2d24e6b715b5656b9d238bf13b6682a07e2004dd36aad74a73aeb854319f4d9"),
    Jar(
        "software.amazon.awssdk",
        "apache-client",
        "2.54.17",
        "0b00ae3d55c3d1213ca47b5651dc4c2a0080fc9b6192dde3d53c3da6c1811bcb",
    ),
    Jar(
        "software.amazon.awssdk",
        "s3-transfer-manager",
        "2.54.17",
        "7bef0ea4efd5e0860bab63e08317040951edb51b72a5be734284c28b8324ab87",
    ),
)
BY_COORDINATES = {jar.coordinates: jar for jar in (*CORE, *POSTGRES, *S3)}


def folder() -> Path:
    chosen = os.environ.get(FOLDER_VARIABLE)
    return Path(chosen).expanduser().resolve() if chosen else platformdirs.user_cache_path("lakehouse") / "jars"


def spark_home() -> Path:
    return Path(pyspark.__file__).parent


def require_java() -> str:
    """Returns the path of the Java that Spark will use. Raises if it is missing or of an unsupported version."""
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


def require_jars(jars: Iterable[Jar] = CORE) -> None:
    require_java()
    for jar in jars:
        if not jar.path.exists():
            _fetch(jar)


def resolve(coordinates: Iterable[str], into: Path, *, transitive: bool = False) -> str:
    """Fetches each "group:artifact:version[:classifier]" with Spark's Ivy. Returns why that failed, or else ""."""
    ivy, settings = next((spark_home() / "jars").glob("ivy-*.jar")), ivy_settings()
    command = [require_java(), "-jar", str(ivy), "-cache", "cache", "-ivy", "ivy.xml", "-types", "jar", "bundle"]
    command += ["-retrieve", f"{into}/[artifact]-[revision](-[classifier]).[ext]"]
    command += ["-settings", settings] if settings else []
    dependencies = "".join(_dependency(transitive, *each.split(":")) for each in coordinates)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "ivy.xml").write_text(_MODULE.format(dependencies))
        try:
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, timeout=600)
        except subprocess.TimeoutExpired:
            return "it took more than ten minutes"
    if done.returncode == 0:
        return ""
    log.info("Ivy said: %s%s", done.stdout, done.stderr)
    return "no repository gave it"


def ivy_settings() -> str | None:
    """Returns the path of the Ivy settings file that names the user's mirror, if one is set."""
    return str(Path(named).resolve()) if (named := os.environ.get(SETTINGS_VARIABLE)) else None


def _dependency(transitive: bool, group: str, name: str, version: str, classifier: str = "") -> str:
    plain = f'<artifact name="{name}" type="jar"/>'  # Ivy omits the main jar once any other artifact is named.
    artifact = f'{plain}<artifact name="{name}" type="jar" m:classifier="{classifier}"/>' if classifier else ""
    scope = 'conf="default->default"' if transitive else 'conf="default->master" transitive="false"'
    return f'<dependency org="{group}" name="{name}" rev="{version}" {scope}>{artifact}</dependency>'


def _fetch(jar: Jar) -> None:
    folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder()) as scratch:
        fault, fetched = resolve([jar.coordinates], Path(scratch)), Path(scratch, jar.path.name)
        if fetched.exists() and hashlib.sha256(fetched.read_bytes()).hexdigest() == jar.sha256:
            fetched.replace(jar.path)
            return
    raise SetupError(
        f"Could not download {jar.coordinates}: {fault or 'what came has another checksum'}. Check the network, "
        f"name a mirror's Ivy settings in {SETTINGS_VARIABLE}, or put {jar.path.name} in {folder()} "
        f"(or in the folder that {FOLDER_VARIABLE} names)."
    )


if __name__ == "__main__":
    try:
        require_jars()
    except SetupError as error:
        raise SystemExit(str(error)) from None
