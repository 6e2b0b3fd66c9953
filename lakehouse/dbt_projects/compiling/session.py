"""Sets dbt up for one project, as `dbt build --full-refresh` would, and gives access to its parts."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import networkx
from dbt import tracking
from dbt.adapters.factory import FACTORY, load_plugin
from dbt.cli.flags import Flags
from dbt.cli.types import Command
from dbt.clients import jinja
from dbt.compilation import Compiler, Linker
from dbt.config.runtime import RuntimeConfig
from dbt.context.providers import generate_runtime_model_context
from dbt.contracts.graph.manifest import Manifest
from dbt.flags import set_flags
from dbt.graph.cli import parse_difference
from dbt.graph.graph import Graph
from dbt.graph.selector import NodeSelector
from dbt.mp_context import get_mp_context
from dbt.parser.manifest import parse_manifest
from dbt_common.context import set_invocation_context
from dbt_common.events.event_manager_client import add_callback_to_manager, cleanup_event_logger
from dbt_common.exceptions import DbtBaseException

from lakehouse.dbt_projects.compiling.adapter import LakeAdapter
from lakehouse.dbt_projects.project import DbtProject
from lakehouse.errors import LakehouseError
from lakehouse.logs import log

_SETTINGS_FILES = ("dbt_project.yml", "packages.yml", "dependencies.yml", "package-lock.yml", "selectors.yml")


@dataclass(frozen=True)
class Dbt:
    project: DbtProject
    config: RuntimeConfig
    manifest: Manifest
    adapter: LakeAdapter

    def selected(self) -> list[Any]:
        """The selected nodes, each after those that it depends on. Seeds come first, since a source may be one."""
        (linker := Linker()).link_graph(self.manifest)
        select, exclude = (" ".join(each).split() or None for each in (self.project.select, self.project.exclude))
        chosen = NodeSelector(Graph(linker.graph), self.manifest).get_selected(parse_difference(select, exclude))
        ordered = networkx.lexicographical_topological_sort(linker.graph, lambda id_: (id_[:5] == "test.", id_))
        nodes = [self.manifest.nodes[id_] for id_ in ordered if id_ in chosen and id_ in self.manifest.nodes]
        return sorted(nodes, key=lambda node: node.resource_type != "seed")

    def compiled(self, node: Any, extra: Mapping[str, Any]) -> str:
        return Compiler(self.config).compile_node(node, self.manifest, dict(extra), write=False).compiled_code or ""

    def rendered(self, node: Any, template: str, extra: Mapping[str, Any]) -> str:
        context = generate_runtime_model_context(node, self.config, self.manifest)
        context.update(extra)  # Macros see this very dictionary.
        return str(jinja.get_rendered(template, context, node))

    def code_of(self, node: Any) -> str:
        """Its text, and that of each macro that it may call."""
        seen, waiting = dict[str, str](), list(node.depends_on.macros)
        while waiting:
            if (id_ := waiting.pop()) not in seen and (macro := self.manifest.macros.get(id_)):
                seen[id_] = macro.macro_sql
                waiting += macro.depends_on.macros
        return "\n".join([node.raw_code, *seen.values()])

    def file_of(self, node: Any) -> str:
        package = self.config.load_dependencies()[node.package_name]
        return self._within_project(Path(package.project_root) / node.original_file_path)

    @property
    def watched(self) -> list[str]:
        packages = self.config.load_dependencies().values()
        paths = (Path(p.project_root) / name for p in packages for name in (*p.all_source_paths, *_SETTINGS_FILES))
        return sorted({self._within_project(path) for path in paths if not self._is_dbts_own(path)})

    def _within_project(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.project.folder)).as_posix()

    def _is_dbts_own(self, path: Path) -> bool:
        return any(path.is_relative_to(root) for root in FACTORY.get_include_paths("spark"))


@contextmanager
def dbt_for(project: DbtProject) -> Iterator[Dbt]:
    """No profile of the user's is read, and nothing is reported to anyone."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            config = _configured(project, Path(scratch))
            adapter: Any = LakeAdapter(config, get_mp_context())
            FACTORY.adapters["spark"] = adapter  # dbt then makes none of its own.
            manifest = parse_manifest(config, False, False, False, [])
            adapter.set_macro_resolver(manifest)
            yield Dbt(project, config, manifest, adapter)
        except DbtBaseException as error:
            raise LakehouseError(f"dbt cannot read the project in {project.folder}. {error}") from None
        finally:
            FACTORY.adapters.clear()
            cleanup_event_logger()


def _configured(project: DbtProject, scratch: Path) -> RuntimeConfig:
    set_invocation_context(os.environ)
    tracking.do_not_track()  # type: ignore[no-untyped-call]
    cleanup_event_logger()
    add_callback_to_manager(_pass_warning_on)
    load_plugin("spark")
    settings = {
        "project_dir": str(project.folder),
        "profiles_dir": str(scratch),
        "profile": "lakehouse",
        "target": project.target,
        "target_path": str(scratch),
        "vars": json.dumps(project.variables, default=str),
        "full_refresh": True,
        "partial_parse": False,
        "send_anonymous_usage_stats": False,
        "version_check": False,
    }

    def for_schema(schema: str) -> RuntimeConfig:
        output = {"type": "spark", "method": "session", "host": "127.0.0.1", "schema": schema}
        profiles = {"lakehouse": {"target": project.target, "outputs": {project.target: output}}}
        (scratch / "profiles.yml").write_text(json.dumps(profiles))
        set_flags(flags := Flags.from_dict(Command.BUILD, settings))  # type: ignore[no-untyped-call]
        return RuntimeConfig.from_args(flags)

    return for_schema(project.schema or for_schema("unknown").project_name)


def _pass_warning_on(event: Any) -> None:
    if event.info.name in ("JinjaLogWarning", "NoNodesForSelectionCriteria", "NodeNotFoundOrDisabled"):
        log.warning("dbt: %s", " ".join(event.info.msg.split()))
