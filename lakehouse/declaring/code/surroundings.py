"""What a user's code takes from its machine: variables of the environment, libraries and the folders of its paths."""

import ast
import os
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import packages_distributions, version
from pathlib import PurePath

# These run every table, and an upgrade of them is no edit of any.
_ENGINE = frozenset({"lakehouse", "pyspark", "py4j", "", *sys.stdlib_module_names})
_READ_THE_ENVIRONMENT = frozenset({"environ", "getenv"})


class Surroundings:
    def __init__(self, declared_in: str) -> None:
        self.found: set[tuple[str, str]] = set()
        self._folder = PurePath(declared_in).parent

    def note_library(self, module: str) -> None:
        if (package := module.partition(".")[0]) not in _ENGINE:
            self.found.update(_versions(package))

    def note_path(self, path: PurePath) -> None:
        """Any other folder may be the checkout's own, which differs from one machine to the next."""
        if not path.is_absolute() or path.is_relative_to(self._folder):
            self.found.add(("path", str(path.relative_to(self._folder) if path.is_absolute() else path)))

    def note_function(self, definition: ast.AST, known: Mapping[str, object]) -> None:
        """Notes the libraries that it imports, and if it reads the environment, each variable whose name it has."""
        words: set[str] = set()
        texts = [value for value in known.values() if isinstance(value, str)]
        for node in ast.walk(definition):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self.note_library(alias.name)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                self.note_library(node.module or "")
            elif isinstance(node, ast.Name | ast.Attribute):
                words.add(node.id if isinstance(node, ast.Name) else node.attr)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                texts.append(node.value)
        if words & _READ_THE_ENVIRONMENT:
            self.found.update((f"${name}", value) for name, value in os.environ.items() if name in texts)


@cache
def _versions(package: str) -> Sequence[tuple[str, str]]:
    return [(name, version(name)) for name in _distributions().get(package, ())]


@cache
def _distributions() -> Mapping[str, Sequence[str]]:
    return packages_distributions()
