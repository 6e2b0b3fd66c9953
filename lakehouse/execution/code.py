"""A digest of a project's source files, by which a run can tell that the code has changed."""

import hashlib
import inspect
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from lakehouse.declaring.table import Table

_LIBRARY = str(Path(__file__).parents[1])


@dataclass(frozen=True)
class Code:
    digest: str = ""
    loaded_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    modules: Sequence[str] = ()
    """The project's own modules, which Spark's executors cannot be expected to have installed."""

    place: str = ""
    """The file that declares the pipeline."""


def code_of(tables: Sequence[Table]) -> Code:
    """Digests the source files that are loaded now: the packages that declare `tables`, and all that is not installed.

    Call it while the definitions load, since the files may be edited afterwards.
    """
    declaring = {table.declared_at.rpartition(":")[0] for table in tables}
    files = {name: str(vars(module).get("__file__")) for name, module in list(sys.modules.items()) if _is_plain(module)}
    packages = {name.partition(".")[0] for name, path in files.items() if path in declaring}
    installed = (sys.prefix, sys.base_prefix, _LIBRARY)
    own = {
        path
        for name, path in files.items()
        if name.partition(".")[0] in packages
        or not (name.startswith("__") or path.startswith(installed) or "site-packages" in path)
    }
    digests = [table.fingerprint.encode() for table in tables]  # They have the SQL that was read from any file.
    for path in own | declaring:
        with suppress(FileNotFoundError, NotADirectoryError):  # built in, or in an archive
            digests.append(hashlib.sha256(Path(path).read_bytes()).digest())
    roots = {_root(name, path) for name, path in files.items() if path in declaring}
    modules = [
        name for name, path in files.items() if path in own and path.endswith(".py") and _root(name, path) in roots
    ]
    digest = hashlib.sha256(b"".join([version("lakehouse").encode(), *sorted(digests)])).hexdigest()[:8]
    return Code(digest, modules=[name for name in modules if not files[name].startswith(installed)], place=_place())


def _place() -> str:
    """The user's file that is being run, rather than that of a helper, which several projects may share."""
    place, frame = "", inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_LIBRARY + os.sep):
        frame = frame.f_back
    while frame and not (place and "site-packages" in frame.f_code.co_filename):
        place, frame = frame.f_code.co_filename, None if frame.f_code.co_name == "<module>" else frame.f_back
    return os.path.realpath(place) if Path(place).is_file() else ""


def _root(module: str, path: str) -> tuple[str, ...]:
    """Returns the parts of the folder from which the module was imported."""
    return Path(path).parts[: -1 - module.count(".") - path.endswith("__init__.py")]


def _is_plain(module: object) -> bool:
    """Whether this is an ordinary module. `sys.modules` may also hold lazy ones, which an attribute would load."""
    return type(module) is type(sys)
