"""Fetches the servers once: programs from conda-forge, and the REST catalog's jars from Maven Central."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from lakehouse.spark import jars

PACKAGES = ("postgresql=18", "seaweedfs=4.18")

_DEPENDENCY = """<dependency><groupId>org.apache.iceberg</groupId><artifactId>{}</artifactId>
<version>1.12.0</version>{}</dependency>"""
_POM = f"""<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId><version>1</version>
<dependencies>{_DEPENDENCY.format("iceberg-aws", "")}{_DEPENDENCY.format("iceberg-core", "")}
{_DEPENDENCY.format("iceberg-core", "<classifier>tests</classifier>")}</dependencies></project>"""


def program(name):
    # Not in the user's cache: PostgreSQL will not run as root, and no other user may enter root's home.
    prefix = Path(tempfile.gettempdir(), f"lakehouse-services-{Path.home().name}")
    if not (prefix / "installed").exists():
        assert shutil.which("micromamba"), f"Install micromamba, which fetches {' and '.join(PACKAGES)}."
        shutil.rmtree(prefix, ignore_errors=True)
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *PACKAGES], check=True)
        (prefix / "installed").touch()
    assert prefix.stat().st_uid == os.getuid(), f"{prefix} belongs to another user."
    return str(prefix / "bin" / name)


def rest_catalog_jars():
    folder = jars.folder() / "rest-catalog-1.12.0"
    if not folder.exists():
        assert shutil.which("mvn"), "Install Maven, which fetches the REST catalog."
        with tempfile.TemporaryDirectory(dir=jars.folder()) as scratch:
            Path(scratch, "pom.xml").write_text(_POM)
            command = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=found"]
            subprocess.run(command, cwd=scratch, check=True)
            Path(scratch, "found").rename(folder)
    return folder


if __name__ == "__main__":
    jars.require_jars(jars.BY_COORDINATES.values())
    program("weed")
    rest_catalog_jars()
