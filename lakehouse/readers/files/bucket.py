"""Lists a folder in an object store, where each thousand names take a request."""

from collections.abc import Iterator, Mapping
from heapq import nlargest
from itertools import count
from time import monotonic
from typing import Any

from pyarrow import fs

from lakehouse.caching import cached_property
from lakehouse.planning.arrivals import Landed
from lakehouse.planning.times import to_micros

_NAMES_A_REQUEST, _NAMES_A_SECOND = 1000, 1000
_FOLLOWED_FOLDERS, _FIRST_PAGE = 8, 50
_LOGIN = ("access_key_id", "secret_access_key", "session_token")
# With these, PyArrow logs in otherwise than the client that is made here.
_OTHER_LOGINS = ("s3.role-arn", "client.role-arn", "s3.anonymous", "s3.proxy-uri")


class Listing:
    """What is known to be in the folder. A large one is listed whole only so often that it costs a request a second.

    Between those times, S3 is asked for the names after the last one in each subfolder where files have lately landed.
    """

    def __init__(self, system: fs.FileSystem, root: str, storage: Mapping[str, str]) -> None:
        self._root, self._system, self._storage = root, system, storage
        self._files: dict[str, Landed] = {}
        self._ends: dict[str, tuple[int, str]] = {}
        """For each subfolder, when a file last landed in it, and its last name."""

        self._whole_at = 0.0

    def serves(self, system: fs.FileSystem, root: str) -> bool:
        return (self._system, self._root) == (system, root)

    def files(self) -> Mapping[str, Landed]:
        if monotonic() >= self._whole_at:
            self._list_whole()
        elif isinstance(self._system, fs.S3FileSystem) and not any(name in self._storage for name in _OTHER_LOGINS):
            self._ends = dict(nlargest(_FOLLOWED_FOLDERS, self._ends.items(), key=lambda item: item[1]))
            new = {file.name: file for _, last in self._ends.values() for file in self._after(last)}
            self._note_ends(new)
            self._files = self._files | new if new else self._files
        return self._files

    def doubt(self) -> None:
        """Has the next look list it whole, as a file is no longer what the listing says."""
        self._whole_at = 0

    def _list_whole(self) -> None:
        found = self._system.get_file_info(fs.FileSelector(self._root, allow_not_found=True, recursive=True))
        named = ((info.path[len(self._root) + 1 :], info) for info in found if info.is_file)
        self._files = {name: Landed(info.mtime_ns or 0, name, info.size) for name, info in named}
        self._ends = {}
        if len(self._files) > _NAMES_A_REQUEST:
            self._note_ends(self._files)
            self._whole_at = monotonic() + len(self._files) / _NAMES_A_SECOND

    def _note_ends(self, files: Mapping[str, Landed]) -> None:
        for modified_ns, name, _ in files.values():
            # A marker such as _SUCCESS sorts after the names that are yet to come.
            if not name.startswith(("_", ".")) and "/_" not in name and "/." not in name:
                then, last = self._ends.get(folder := name.rpartition("/")[0], (0, ""))
                self._ends[folder] = max(then, modified_ns), max(last, name)

    def _after(self, name: str) -> Iterator[Landed]:
        """The new files that follow this name, up to the first page that ends with a known one."""
        bucket, _, folder = self._root.partition("/")
        prefix = f"{folder}/" if folder else ""
        for number in count():
            size = _NAMES_A_REQUEST if number else _FIRST_PAGE
            page = self._s3.list_objects_v2(Bucket=bucket, Prefix=prefix, StartAfter=prefix + name, MaxKeys=size)
            for item in page.get("Contents", ()):
                if (name := item["Key"].removeprefix(prefix)) not in self._files and not name.endswith("/"):
                    yield Landed(to_micros(item["LastModified"]) * 1000, name, item["Size"])
            if not (page["IsTruncated"] and page.get("Contents")) or name in self._files:
                return

    @cached_property
    def _s3(self) -> Any:
        """PyArrow cannot start a listing at a name."""
        import boto3  # It is slow to import, and few folders are this large.

        def given(name: str) -> str | None:
            return self._storage.get(f"s3.{name}") or self._storage.get(f"client.{name}")

        login = {f"aws_{name}": given(name.replace("_", "-")) for name in _LOGIN}
        session = boto3.Session(**login, region_name=self._system.region or None)
        return session.client("s3", endpoint_url=self._storage.get("s3.endpoint"))
