"""Fetches the servers once: programs from conda-forge, and the REST catalog's jars from Maven Central."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from lakehouse.spark.setup import jars
from tests.support import maven

PACKAGES = ("postgresql=18", "seaweedfs=4.18", "minio-server=2025", "valkey-server=9")
DATABASES = ("mongodb=8", "mysql-server=9", "mysql-client=9")  # Only the long tests need these.


def program(name, packages=PACKAGES):
    # Not in the user's cache: PostgreSQL will not run as root, and no other user may enter root's home.
    prefix = Path(
        tempfile.gettempdir(), f"lakehouse-{'services' if packages == PACKAGES else 'databases'}-{Path.home().name}"
    )
    if not (mark := prefix / "installed").exists() or mark.read_text() != " ".join(packages):
        assert shutil.which("micromamba"), f"Install micromamba, which fetches {', '.join(packages)}."
        shutil.rmtree(prefix, ignore_errors=True)
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages], check=True)
        mark.write_text(" ".join(packages))
    assert prefix.stat().st_uid == os.getuid(), f"{prefix} belongs to another user."
    return str(prefix / "bin" / name)


def rest_catalog_jars():
    artifacts = ("iceberg-aws:1.12.0", "iceberg-core:1.12.0:tests")
    return maven.fetch("rest-catalog-1.12.0", *(f"org.apache.iceberg:{artifact}" for artifact in artifacts))


if __name__ == "__main__":
    jars.require_jars(jars.BY_COORDINATES.values())
    program("weed")
    rest_catalog_jars()
