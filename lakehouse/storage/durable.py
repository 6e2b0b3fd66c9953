"""Local files that are on the disk, with their names, by the time that they are closed.

So no commit can name a file that a power cut would lose. `spark/setup/durable.py` does the same for Spark's files.
"""

import io
import os
from pathlib import Path

from pyiceberg.io import OutputStream
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO

IMPLEMENTATION = f"{__name__}.DurableFileIO"


def is_local(location: str) -> bool:
    return location.startswith("file:") or (bool(location) and ":" not in location.partition("/")[0])


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


class DurableFileIO(PyArrowFileIO):
    def new_output(self, location: str) -> PyArrowFile:
        file = super().new_output(location)
        return _DurableFile(location, file._path, file._filesystem) if is_local(location) else file


class _DurableFile(PyArrowFile):
    def create(self, overwrite: bool = False) -> OutputStream:
        make_folder(Path(self._path).parent)
        return _Stream(io.FileIO(self._path, "w" if overwrite else "x"))


class _Stream(io.BufferedWriter):
    def close(self) -> None:
        try:
            if not self.closed:
                self.flush()
                os.fsync(self.fileno())
                _sync(Path(self.name).parent)
        finally:
            super().close()


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
