"""An executor's copies: Arrow files that are memory-mapped, bounded in size, and evicted by last use.

The files that they are made from never change, so a copy is never out of date, and losing one costs only time.
"""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

# A copy that was used this recently is not evicted. Otherwise each batch might make all its copies again.
_SECONDS_IN_USE = 600
_BYTES_OF_FRAMING = 4096


class NoRoom(Exception):
    """The copies that are in use leave no room for another."""


@dataclass(frozen=True)
class Cache:
    """It has a folder for each table. Its file `tally` has the bytes of all copies, or more if some were deleted."""

    folder: Path
    limit: int

    @classmethod
    def here(cls, preferred: str, limit: int) -> "Cache":
        """Uses the run's own folder where the executor has it too, and else one that ends with the executor."""
        folder = Path(preferred)
        if not (folder.is_dir() and folder.stat().st_uid == os.getuid()):
            folder = Path(os.environ["SPARK_LOCAL_DIRS"].partition(",")[0]) / "lakehouse-cache"
            folder.mkdir(mode=0o700, exist_ok=True)
        return cls(folder, limit)

    def open(self, table: str, files: Collection[str], unused_since: float) -> None:
        """Prepares for look-ups in a table's `files`. Copies of others go, if they are `unused_since` that time."""
        folder, wanted = self.folder / table, set(map(_digest, files))
        folder.mkdir(mode=0o700, exist_ok=True)
        for used_at, _, path in _listed(p for p in folder.iterdir() if p.name.partition("-")[0] not in wanted):
            if used_at < unused_since:
                path.unlink(missing_ok=True)

    def forget(self, table: str) -> None:
        with self._locked(), suppress(FileNotFoundError):
            shutil.rmtree(self.folder / table)

    def get(self, table: str, file: str, part: str, make: Callable[[], pa.RecordBatch]) -> pa.RecordBatch:
        """The copy of some part of a file. If there is none, it is made and kept."""
        path = self.folder / table / f"{_digest(file)}-{_digest(part)}.arrow"
        with suppress(OSError, pa.ArrowInvalid):
            os.utime(path)
            return pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)
        rows = make()
        with suppress(FileNotFoundError):  # An erasure has removed the table's folder meanwhile.
            self._keep(path, rows)
        return rows

    def _keep(self, path: Path, rows: pa.RecordBatch) -> None:
        unfinished = path.with_name("unfinished")
        with self._locked():
            self._reserve(rows.nbytes + _BYTES_OF_FRAMING)
            with unfinished.open("wb") as stream:
                with pa.ipc.new_file(stream, rows.schema) as writer:
                    writer.write_batch(rows)
                stream.flush()
                os.fsync(stream.fileno())  # After a power cut, a copy might otherwise have holes that read as zeros.
            unfinished.replace(path)

    def _reserve(self, size: int) -> None:
        tally, used = self.folder / "tally", None
        with suppress(FileNotFoundError, ValueError):
            used = int(tally.read_text())
        if used is None or used + size > self._allowed(used):
            used = self._evict(size)
        tally.write_text(str(used + size))

    def _evict(self, size: int) -> int:
        """Makes room for `size` more bytes, and returns how many the remaining copies take."""
        copies = sorted(_listed(self.folder.glob("*/*")))
        used = sum(own for _, own, _ in copies)
        allowed = self._allowed(used)
        for used_at, own, path in copies:
            if used + size <= allowed or size > allowed or used_at > time.time() - _SECONDS_IN_USE:
                break
            path.unlink(missing_ok=True)
            used -= own
        if used + size > allowed:
            raise NoRoom(f"the copies that are in use leave no room in the cache of {allowed / 2**30:.3g} GiB")
        return used

    def _allowed(self, used: int) -> int:
        """Spark needs the disk too, so the copies take at most half of what is free."""
        return min(self.limit, (used + shutil.disk_usage(self.folder).free) // 2)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with (self.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _listed(paths: Iterator[Path]) -> Iterator[tuple[float, int, Path]]:
    """The time of last use and the size of each file that is still there."""
    for path in paths:
        with suppress(FileNotFoundError):
            found = path.stat()
            yield found.st_mtime, found.st_size, path


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
