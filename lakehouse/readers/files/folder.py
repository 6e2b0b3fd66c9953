"""A landing folder, on this machine or behind a URI."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

from pyarrow import fs
from pyiceberg.io.pyarrow import PyArrowFileIO

from lakehouse.caching import cached_property
from lakehouse.home import landing_uri
from lakehouse.planning.arrivals import Landed
from lakehouse.readers.files.bucket import Listing
from lakehouse.readers.text.content import CHUNK, File

# By convention these are not data, or not yet.
_UNFINISHED = r"\.(tmp|temp|part|partial|filepart|crdownload|inprogress|_COPYING_)$"
_NOT_DATA = re.compile(rf"(^|/)([._]|~\$)|{_UNFINISHED}|(~|^lost\+found)$", re.I)
_BUCKETS = ("s3", "s3a", "gs", "abfs", "abfss")


@lru_cache(maxsize=8)
def _s3(bucket: str, storage: tuple[tuple[str, str], ...]) -> fs.FileSystem:
    return PyArrowFileIO(dict(storage)).fs_by_scheme("s3", bucket)


def is_data(name: str) -> bool:
    return not _NOT_DATA.search(name)


def is_unfinished(name: str) -> bool:
    return bool(re.search(_UNFINISHED, name, re.I))


class Folder:
    """A cached listing of a folder, so make a new one for each poll. A path to a file lists that file alone."""

    def __init__(self, path: str, storage: Mapping[str, str], earlier: "Folder | None" = None) -> None:
        if "://" not in path and not Path(path := os.path.expanduser(path)).is_absolute():  # noqa: PTH111
            path = f"{landing_uri()}/{quote(path) if landing_uri().startswith('file://') else path}"
        scheme, is_uri, rest = path.partition("://")
        self.is_bucket = scheme in _BUCKETS
        """Whether this is an object store, where files appear whole and are slow for the driver to read."""

        if scheme in ("s3", "s3a"):
            self._system, root = _s3(rest.partition("/")[0], tuple(storage.items())), rest
            self.uri = f"s3a://{rest.rstrip('/')}"
        elif is_uri and scheme != "file":
            self._system, root = fs.FileSystem.from_uri(path)
            self.uri = path.rstrip("/")
        else:
            local = Path(unquote(rest) if is_uri else path).resolve()
            self._system, root, self.uri = fs.LocalFileSystem(), str(local), f"file://{local}"
        self.root, self._only = root.rstrip("/"), None
        found = self._system.get_file_info(self.root)
        self.exists: bool = found.type != fs.FileType.NotFound
        if found.is_file:
            self.root, _, self._only = self.root.rpartition("/")
            self.uri = self.uri.rpartition("/")[0]
        self.closed: list[str] = []
        """The subfolders that the listing was not allowed into."""

        is_known = earlier and earlier.listing.serves(self._system, self.root)
        self.listing: Listing = earlier.listing if earlier and is_known else Listing(self._system, self.root, storage)
        self._walked: dict[str, tuple[int, list[str]] | None] = {}
        """Each local folder's modification time and entries, or None if those cannot prove that it is unchanged."""

    @cached_property
    def names(self) -> set[str]:
        """The relative paths of all files. Sizes are left out, which on a local disk take several times as long."""
        if self._only:
            return {self._only}
        if isinstance(self._system, fs.LocalFileSystem):
            return set(self._walk(""))
        return set(self._listed)

    def repeats(self, earlier: "Folder") -> bool:
        """Whether the folder surely holds the same `names` as `earlier`. This check is far cheaper than `names`.

        Modification times alone will not do: they are coarse, and mounted buckets do not keep them.
        """
        if self._is_listed:
            return self._listed is earlier._listed
        if self.root != earlier.root or not earlier._walked:
            return False
        try:
            return all(
                seen and seen[0] == Path(path).stat().st_mtime_ns and seen[1] == os.listdir(path)  # noqa: PTH208
                for path, seen in earlier._walked.items()
            )
        except OSError:
            return False

    def describe(self, names: Iterable[str], *, afresh: bool = False) -> list[Landed]:
        """Returns the size and modification time of each of these files that still exists."""
        names = list(names)
        if self._is_listed and not afresh:
            return [self._listed[name] for name in names]
        infos = self._system.get_file_info([f"{self.root}/{name}" for name in names])
        return [Landed(i.mtime_ns or 0, name, i.size) for name, i in zip(names, infos, strict=True) if i.is_file]

    def file(self, landed: Landed) -> File:
        return File(self._system, f"{self.root}/{landed.name}", landed.size)

    def checksum(self, file: File, format_: str | None) -> int:
        """Of Parquet in a bucket only the end is fetched. Its footer gives the size and bounds of every part."""
        return file.checksum(max(0, file.size - CHUNK) if self.is_bucket and format_ == "parquet" else 0)

    @property
    def _is_listed(self) -> bool:
        return not (self._only or isinstance(self._system, fs.LocalFileSystem))

    @cached_property
    def _listed(self) -> Mapping[str, Landed]:
        return self.listing.files()

    def _walk(self, prefix: str) -> list[str]:
        path = f"{self.root}/{prefix}"
        self._walked[path] = None
        try:
            modified_ns = Path(path).stat().st_mtime_ns
            with os.scandir(path) as found:
                entries = list(found)
        except FileNotFoundError:
            return []
        except PermissionError:
            if not prefix:
                raise
            self.closed.append(prefix)
            return []
        if not any(entry.is_symlink() for entry in entries):
            self._walked[path] = modified_ns, [entry.name for entry in entries]
        names = [prefix + entry.name for entry in entries if entry.is_file(follow_symlinks=False)]
        if len(names) < len(entries):
            for entry in entries:
                if not entry.is_file(follow_symlinks=False) and is_data(entry.name) and self._leads_to_more(entry):
                    names += self._walk(f"{prefix}{entry.name}/") if entry.is_dir() else [prefix + entry.name]
        return names

    def _leads_to_more(self, entry: os.DirEntry[str]) -> bool:
        """Whether to follow an entry. A link that is broken, loops, or doubles listed files (`latest`) is skipped."""
        if not entry.is_symlink():
            return True
        target = Path(os.path.realpath(entry))
        if not os.path.exists(target) or Path(os.path.realpath(Path(entry).parent)).is_relative_to(target):  # noqa: PTH110
            return False
        return not (target.is_relative_to(self.root) and is_data(str(target.relative_to(self.root))))
