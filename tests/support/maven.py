"""Fetches jars with all that they depend on, once."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from lakehouse.spark import jars

_PARTS = ("groupId", "artifactId", "version", "classifier")
_POM = """<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId><version>1</version>
<dependencies>{}</dependencies></project>"""


def pom(*coordinates):
    """Each is "group:artifact:version", and perhaps ":classifier"."""
    tagged = (zip(_PARTS, one.split(":"), strict=False) for one in coordinates)
    dependencies = ("".join(f"<{tag}>{value}</{tag}>" for tag, value in parts) for parts in tagged)
    return _POM.format("".join(f"<dependency>{dependency}</dependency>" for dependency in dependencies))


def fetch(name, *coordinates):
    """The folder that holds them."""
    folder = jars.folder() / name
    if not folder.exists():
        assert shutil.which("mvn"), f"Install Maven, which fetches {name}."
        with tempfile.TemporaryDirectory(dir=jars.folder()) as scratch:
            Path(scratch, "pom.xml").write_text(pom(*coordinates))
            command = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=found"]
            subprocess.run(command, cwd=scratch, check=True)
            Path(scratch, "found").rename(folder)
    return folder
