"""Digests what a user's code does. Layout, comments, and the names and places of functions do not count.

Each name that a function takes from outside is replaced by what it stands for, so its helpers and constants count.
Of an installed library only the names do, and its version among the `Surroundings`.
"""

import ast
import hashlib
import importlib
import importlib.util
import re
import sys
import sysconfig
from collections import ChainMap, UserDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from configparser import RawConfigParser, SectionProxy
from contextlib import suppress
from dataclasses import Field, dataclass
from datetime import date, time, timedelta, tzinfo
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import Path, PurePath
from string import Template
from types import BuiltinMethodType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import NamedTuple
from uuid import UUID

from pydantic.fields import FieldInfo
from pyspark.sql import Column
from pyspark.sql.types import DataType

from lakehouse.caching import cached_property
from lakehouse.declaring.code.surroundings import Surroundings
from lakehouse.declaring.code.syntax import definition_of, global_names
from lakehouse.sql.parsing import words_in
from lakehouse.sql.spelling import keywords_as_names

INSTALLED = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[2]))

_VALUES = (type(None), str, bytes, Number, range, date, time, timedelta, tzinfo, UUID, DataType, Column)
# Another mapping may be a live thing, such as the environment or a client of a store.
_MAPPINGS = (dict, MappingProxyType, ChainMap, UserDict, RawConfigParser, SectionProxy)
_UNCOUNTED = frozenset({"annotation", "returns", "type_comment", "type_params", "kind", "ctx"})
# These methods do not read what their collection holds.
_ADDING = frozenset({"append", "extend", "add", "update"})
_UNKNOWN = object()


@dataclass(frozen=True)
class Sql:
    """What counts of a query or an expression."""

    words: Sequence[str]
    spelled: Sequence[str]
    """The keywords that serve as names in it, as they are written."""

    tables: Sequence[str] = ()
    """The tables for which its `words` have placeholders, by the names that it gives them."""

    @classmethod
    def of(cls, text: str) -> "Sql":
        return cls(words_in(text), keywords_as_names(text))


def sql_in(logic: object) -> Iterator[Sql]:
    if isinstance(logic, Sql):
        yield logic
    elif isinstance(logic, list | tuple):
        for part in logic:
            yield from sql_in(part)


def digest(value: object, length: int) -> str:
    """It is stored, so give only plain values whose `repr` is stable."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:length]


class Digested(NamedTuple):
    digest: str
    surroundings: list[tuple[str, str]]


def digested(logic: object, declared_in: str) -> Digested:
    """`logic` is any value, such as a tuple of functions and settings."""
    digests = _Digests(declared_in)
    return Digested(digests.of(logic)[:12], sorted(digests.surroundings.found))


class _Digests:
    def __init__(self, declared_in: str) -> None:
        # A project may itself be installed.
        bases = (base for base in INSTALLED[1:3] if declared_in.startswith(base))
        self._own = tuple(f"{base}/{Path(declared_in).relative_to(base).parts[0]}" for base in bases)
        self._known: dict[int, tuple[object, str]] = {}
        self.surroundings = Surroundings(declared_in)

    def of(self, value: object) -> str:
        if id(value) not in self._known:
            self._known[id(value)] = value, "itself"
            self._known[id(value)] = value, hashlib.sha256(repr(self._described(value)).encode()).hexdigest()
        return self._known[id(value)][1]

    def _described(self, value: object) -> object:
        if isinstance(value, Sql):
            return [*map(self.of, value.words)]
        if isinstance(value, Enum):
            return value.name, self.of(value.value)
        if isinstance(value, _VALUES) or type(value).__module__ in ("operator", "ipaddress"):
            return repr(value)
        if isinstance(value, list | tuple | deque):
            return [*map(self.of, value)]
        if isinstance(value, Set):
            return sorted(map(self.of, value))
        if isinstance(value, _MAPPINGS):
            items = [(self.of(key), self.of(each)) for key, each in value.items()]
            return (items, self.of(value.default_factory)) if isinstance(value, defaultdict) else items
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            if self._is_own(getattr(value, "__file__", None)):
                return self._members(vars(value))
            self.surroundings.note_library(value.__name__)
            return value.__name__
        return self.of(self._parts(value))

    def _parts(self, value: object) -> object:
        """What stands for any other object. One from a library is known only by its class, unless it is listed here."""
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, BuiltinMethodType) and not isinstance(value.__self__, ModuleType | None):
            return value.__name__, None if value.__name__ in _ADDING else value.__self__  # such as RATES.get
        if isinstance(value, property | cached_property):
            return value.fget if isinstance(value, property) else value.func
        if isinstance(value, PurePath):
            self.surroundings.note_path(value)
            return value.name  # Its folder differs from one checkout to the next.
        if isinstance(value, re.Pattern):
            return value.pattern, int(value.flags)
        if isinstance(value, Template):
            return value.template
        if isinstance(value, Field | FieldInfo):
            return value.default, value.default_factory
        if isinstance(value, SimpleNamespace) or self._is_own_class(type(value)):
            slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
            held = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
            return type(value), self._members(held)
        held = getattr(value, "__dict__", {})
        if wrapped := held.get("__wrapped__") or held.get("function"):  # such as a cached helper, or a callable table
            return wrapped
        if render := held.get("root_render_func"):  # a template of Jinja's
            return _compiled(render.__code__)
        for name in ("tolist", "to_dict", "to_pydict"):  # an array, a data frame or a table of Arrow's
            if listed := getattr(type(value), name, None):
                return listed(value)
        return type(value), getattr(value, "__qualname__", None) if callable(value) else None

    def _function(self, function: FunctionType) -> object:
        code, closure = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                closure[name] = cell.cell_contents
        if not self._is_own(code.co_filename):
            held = (each for each in (vars(function).get("__wrapped__"), *closure.values()))
            if isinstance(overloads := vars(function).get("registry"), MappingProxyType):  # of singledispatch
                return self.of(overloads)
            if own := [f for f in held if isinstance(f, FunctionType) and self._is_own(f.__code__.co_filename)][:1]:
                return self.of((own, vars(function).get("returnType")))  # such as a UDF
            return self._library_name(function)
        known = {name: function.__globals__[name] for name in global_names(code) if name in function.__globals__}
        known, defaults = (
            known | closure,
            self.of((function.__defaults__, function.__kwdefaults__, self._members(vars(function)))),
        )
        if (node := definition_of(code)) is None:
            return _compiled(code), defaults, self.of(known)
        known |= dict(self._imported(node, function.__globals__.get("__package__")))
        self.surroundings.note_function(node, known)
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        body = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
        return arguments, defaults, self._syntax(body, known)

    def _syntax(self, node: object, known: Mapping[str, object]) -> object:
        if isinstance(node, list):
            return [self._syntax(each, known) for each in node if not _does_nothing(each, known)]
        if not isinstance(node, ast.AST):
            return repr(node)
        if (value := self._resolved(node, known)) is not _UNKNOWN:
            return self.of(value)
        # Empty fields are left out, since newer versions of Python add some.
        fields = ((name, each) for name, each in ast.iter_fields(node) if name not in _UNCOUNTED)
        kept = ((name, each) for name, each in fields if each is not None and each != [])
        return type(node).__name__, [(name, self._syntax(each, known)) for name, each in kept]

    def _resolved(self, node: ast.AST, known: Mapping[str, object]) -> object:
        """The value of a name, or of one that lies in a module or among a class's or an object's constants."""
        if isinstance(node, ast.Name):
            return known.get(node.id, _UNKNOWN)
        if not isinstance(node, ast.Attribute) or (owner := self._resolved(node.value, known)) is _UNKNOWN:
            return _UNKNOWN
        if isinstance(owner, ModuleType):
            if not self._is_own(getattr(owner, "__file__", None)):
                self.surroundings.note_library(owner.__name__)
            return getattr(owner, node.attr, _UNKNOWN)
        is_own = self._is_own_class(owner if isinstance(owner, type) else type(owner))
        value = getattr(owner, "__dict__", {}).get(node.attr, _UNKNOWN) if is_own else _UNKNOWN
        return value if isinstance(value, (*_VALUES, list, tuple, dict, Set)) else _UNKNOWN

    def _imported(self, definition: ast.AST, package: str | None) -> Iterator[tuple[str, object]]:
        """The names that a function imports from the project, inside its body."""
        for node in ast.walk(definition):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                name = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else alias.name
                with suppress(ImportError, AttributeError, ValueError):  # Its step reports that.
                    name = importlib.util.resolve_name(name, package)
                    if (spec := importlib.util.find_spec(root := name.partition(".")[0])) and self._is_own(
                        spec.origin or next(iter(spec.submodule_search_locations or ()), None)
                    ):
                        if isinstance(node, ast.ImportFrom):
                            yield (
                                alias.asname or alias.name,
                                getattr(__import__(name, fromlist=[alias.name]), alias.name),
                            )
                        else:
                            module = importlib.import_module(name)
                            yield (alias.asname, module) if alias.asname else (root, sys.modules[root])

    def _class(self, class_: type) -> object:
        if not self._is_own_class(class_):
            return self._library_name(class_)
        fields = vars(class_).get("__dataclass_fields__") or vars(class_).get("__pydantic_fields__") or {}
        return self.of(class_.__bases__), self._members({**vars(class_), **fields})

    def _members(self, members: Mapping[str, object]) -> object:
        def counts(name: str, member: object) -> bool:
            is_written = isinstance(member, FunctionType) and definition_of(member.__code__) is not None
            return is_written or not (name.startswith(("__", "_abc_")) or name.endswith("_"))

        unwrapped = {n: m.__func__ if isinstance(m, staticmethod | classmethod) else m for n, m in members.items()}
        return sorted((name, self.of(member)) for name, member in unwrapped.items() if counts(name, member))

    def _library_name(self, value: Callable[..., object]) -> tuple[str, str]:
        """It leaves out the modules inside the package, among which a new version may move things."""
        self.surroundings.note_library(package := (value.__module__ or "").partition(".")[0])
        return package, value.__qualname__

    def _is_own_class(self, class_: type) -> bool:
        return self._is_own(getattr(sys.modules.get(class_.__module__), "__file__", None))

    def _is_own(self, path: str | None) -> bool:
        if path is None or path.startswith("<frozen") or path in ("built-in", "frozen"):
            return False
        return path.startswith(self._own) or not (path.startswith(INSTALLED) or "site-packages" in path)


def _does_nothing(node: object, known: Mapping[str, object]) -> bool:
    """Whether it is a docstring, or an import of names that are replaced by their values."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        return all((alias.asname or alias.name.partition(".")[0]) in known for alias in node.names)
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _compiled(code: CodeType) -> object:
    constants = [_compiled(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return code.co_code, code.co_names, [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in constants]
