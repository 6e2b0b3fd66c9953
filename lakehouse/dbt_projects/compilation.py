"""What `lakehouse dbt compile` writes: each node of a project as plain SQL, and what that was made from."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from lakehouse.errors import DeclarationError

FORMAT = 1
COMMAND = "lakehouse dbt compile"

Kind = Literal["source", "seed", "view", "table", "snapshot", "test", "hook"]

_PROJECT_FILES = (".sql", ".py", ".yml", ".yaml", ".md", ".csv", ".jinja", ".j2")


class Question(BaseModel):
    """A query that a macro ran. Its answer went into the node's text."""

    sql: str
    rows: int
    digest: int


class Seed(BaseModel):
    columns: list[tuple[str, str]]
    separator: str
    digest: str = ""
    """That of the whole file, from whose rows dbt told the types."""


class Snapshot(BaseModel):
    key: list[str]
    updated_at: str | None
    check_columns: list[str] | None
    """None if `updated_at` tells a new version."""

    hard_deletes: Literal["ignore", "invalidate", "new_record"]
    names: dict[str, str]
    """Other names for dbt's own columns."""

    valid_to_current: str | None


class Test(BaseModel):
    name: str
    subject: str
    only_warns: bool


class Node(BaseModel):
    name: str
    """That of its table or view."""

    dbt_name: str
    kind: Kind
    file: str
    """Within the project's folder."""

    sql: str = ""
    """Each word stands on the line of the `file` that it came from."""

    options: dict[str, Any] = {}
    has_asset: bool = False
    seed: Seed | None = None
    snapshot: Snapshot | None = None
    test: Test | None = None

    questions: list[Question] = []
    compiled_for: dict[str, str] = {}
    skipped: list[str] = []
    """The statements of its hooks that change no row, and are not run."""

    left_out: str = ""
    """Why it cannot run."""

    blocked_by: str = ""
    """The node that is at fault, if this one is left out for reading it."""


class Compilation(BaseModel):
    format: int = FORMAT
    nodes: list[Node]
    """Each comes after those that it reads."""

    watched: list[str]
    """The files and folders that dbt read."""

    files: dict[str, str]
    variables: dict[str, str]
    """A digest of each variable of the environment that the project read."""

    @classmethod
    def read(cls, path: Path) -> "Compilation | None":
        """None if there is none that this release can use."""
        try:
            content = json.loads(path.read_bytes())
            if content["format"] > FORMAT:
                raise DeclarationError(f"A newer lakehouse wrote {path}. Upgrade, or delete it and run: {COMMAND}")
            return cls.model_validate(content)
        except (FileNotFoundError, json.JSONDecodeError, ValidationError, KeyError):
            return None

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        (draft := path.with_suffix(f".{os.getpid()}")).write_text(self.model_dump_json(indent=1), encoding="utf-8")
        draft.replace(path)

    def change_since(self, folder: Path) -> str | None:
        """Names something that dbt would now read differently."""
        now = file_digests(folder, self.watched)
        if changed := {file for file, _ in now.items() ^ self.files.items()}:
            return min(changed)
        given = {name: text_digest(os.environ[name]) for name in self.variables if name in os.environ}
        return next((f"the variable {name}" for name in given if given[name] != self.variables[name]), None)


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def seed_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def project_files(folder: Path, watched: Iterable[str]) -> Iterator[Path]:
    for root in (folder / name for name in watched):
        for path in root.rglob("*") if root.is_dir() else [root]:
            if path.suffix.lower() in _PROJECT_FILES and not path.name.startswith(".") and path.is_file():
                yield path


def file_digests(folder: Path, watched: Iterable[str]) -> dict[str, str]:
    """Of a seed only the header counts, since its mirror follows its rows."""
    found = {}
    for path in project_files(folder, watched):
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.readline() if path.suffix.lower() == ".csv" else file.read()
        found[path.relative_to(folder).as_posix()] = text_digest(text)
    return found
