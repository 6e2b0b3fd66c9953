"""`lh.dbt`: a dbt project's models, seeds, snapshots and tests, from its compilation."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from lakehouse.dbt_projects.compilation import COMMAND, Compilation, Node, text_digest
from lakehouse.dbt_projects.tables import Declared
from lakehouse.declaring.options import did_you_mean, names, users_line
from lakehouse.declaring.views import Readable
from lakehouse.errors import DeclarationError, NotCompiled
from lakehouse.kinds.checks import plain_name
from lakehouse.kinds.query import query, readable
from lakehouse.logs import log

_MAX_NAMED = 5


@dataclass(frozen=True, eq=False)
class DbtProject:
    """What a call of `lh.dbt` asks for."""

    folder: Path
    sources: Sequence[Readable]
    select: Sequence[str]
    exclude: Sequence[str]
    variables: Mapping[str, Any]
    schema: str | None
    target: str

    @property
    def path(self) -> Path:
        """That of its compilation. A project may be called with several selections, which each have their own."""
        settings = json.dumps([self.select, self.exclude, self.variables, self.schema, self.target], default=str)
        return self.folder / "target" / "lakehouse" / f"{text_digest(settings)}.json"

    def current(self) -> Compilation:
        if (compilation := Compilation.read(self.path)) is None:
            raise NotCompiled(f"{self.folder} is not compiled with these settings. Run: {COMMAND}")
        if change := compilation.change_since(self.folder):
            raise NotCompiled(f"In {self.folder}, {change} has changed since it was compiled. Run: {COMMAND}")
        return compilation

    def declare(self, compilation: Compilation) -> Declared:
        declared = Declared(self.folder, self.sources)
        for node in compilation.nodes:
            declared.add(node)
        return declared


class Models(list[Any]):
    """A project's tables, views and checks. Pick one as `ref` would, or by its table's name: `models["orders"]`."""

    def __init__(self, declared: Declared) -> None:
        super().__init__([*declared.own, *declared.question_checks])
        self._declared = declared

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        nodes = [node for node in self._declared.nodes.values() if node.kind not in ("test", "hook")]
        nodes.sort(key=lambda node: node.kind == "source")
        if (node := next((node for node in nodes if key in (node.dbt_name, node.name)), None)) is None:
            raise DeclarationError(f"No model is named {key}.{did_you_mean(key, [node.dbt_name for node in nodes])}")
        if node.left_out:
            raise DeclarationError(f"{key} is left out. {node.left_out}")
        return self._declared.by_name[node.name.lower()]


class _StandIns(list[Any]):
    """Lets the definitions load as far as their lake and their Spark, which a compilation needs."""

    def __init__(self, project: DbtProject) -> None:
        self._prefix, self._found = f"uncompiled_{len(LOADED)}", dict[str, Readable]()
        super().__init__([*project.sources, self["project"]])

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self._found:
            name = f"{self._prefix}.{plain_name(key)}"
            self._found[key] = query(name, "SELECT * FROM VALUES (timestamp_seconds(0)) AS t(t)", event_time="t")
        return self._found[key]


LOADED: dict[DbtProject, Declared | None] = {}
"""The projects that the definitions in this process have asked for, with the tables that they got."""

_is_discovering = ContextVar("is_discovering", default=False)


@contextmanager
def discovering() -> Iterator[None]:
    """Within this, `lh.dbt` needs no compilation, and gives stand-ins for the models."""
    token = _is_discovering.set(True)
    try:
        yield
    finally:
        _is_discovering.reset(token)


def dbt(
    folder: str | PathLike[str],
    *,
    sources: Iterable[Readable] = (),
    select: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    vars: Mapping[str, Any] | None = None,
    schema: str | None = None,
    target: str = "prod",
) -> list[Any]:
    """The tables, views and checks of a dbt project, as `lakehouse dbt compile` has compiled it.

    Args:
        folder: The one with `dbt_project.yml`. If it is relative, it lies beside the file that calls this.
        sources: The tables that dbt's sources stand for, by schema and name. Any other source is an external table.
        select: As for `dbt build --select`. The stored models that those read are external tables.
        exclude: As for `dbt build --exclude`.
        vars: As for `dbt build --vars`.
        schema: What a profile would give as `target.schema`. By default the project's name.
        target: What macros see as `target.name`.
    """
    root = (Path(users_line().rpartition(":")[0]).parent / folder).resolve()
    if not (root / "dbt_project.yml").is_file():
        raise DeclarationError(f"There is no dbt_project.yml in {root} ({users_line()}).")
    if not isinstance(vars, Mapping | None):
        raise DeclarationError(f'vars is {vars!r}. Give each variable its value: {{"region": "eu"}}.')
    given = [readable(source, "An item of sources") for source in sources]
    chosen = names(select or (), "select"), names(exclude or (), "exclude")
    project = DbtProject(root, given, *chosen, dict(vars or {}), schema, target)
    if _is_discovering.get():
        LOADED[project] = None
        return _StandIns(project)
    LOADED[project] = declared = project.declare(project.current())
    for line in omissions(list(declared.nodes.values())):
        log.warning("%s", line)
    return Models(declared)


def omissions(nodes: Sequence[Node]) -> Iterator[str]:
    """A line for each node that cannot run, and one for all the statements that are skipped."""
    readers = defaultdict(list)
    for node in nodes:
        if node.blocked_by and node.kind != "test":
            readers[node.blocked_by].append(node.dbt_name)
    for node in nodes:
        if node.left_out and not node.blocked_by:
            others = f", with its readers {_some(readers[node.name])}" if readers[node.name] else ""
            yield f"{node.dbt_name} is left out{others}. {node.left_out}"
    if skipping := [node for node in nodes if node.skipped and not node.left_out]:
        words = sorted({statement for node in skipping for statement in node.skipped})
        files = _some(list(dict.fromkeys(node.file for node in skipping)))
        yield f"The {' and '.join(words)} statements of {files} are not run. They change no row."


def _some(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MAX_NAMED} more" if len(items) > _MAX_NAMED else ""
    return ", ".join(items[:_MAX_NAMED]) + more
