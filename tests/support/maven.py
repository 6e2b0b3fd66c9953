"""Fetches jars with all that they depend on, once."""

import tempfile
from pathlib import Path

from filelock import FileLock

from lakehouse.spark.setup import jars


def fetch(name, *coordinates):
    """The folder that holds them."""
    folder = jars.folder() / name
    with FileLock(f"{folder}.lock"):  # tests run in several processes
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=jars.folder()) as scratch:
                fault = jars.resolve(coordinates, Path(scratch, "found"), transitive=True)
                assert not fault, f"Could not download {name}: {fault}."
                Path(scratch, "found").rename(folder)
    return folder
