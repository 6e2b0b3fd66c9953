"""Finds out whether a user's function makes temporary views. Two that did so at once could read each other's."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType

from lakehouse.declaring.code.fingerprints import INSTALLED

_MAKES_VIEW = re.compile(r"TempView$|^registerTempTable$|\bTEMP(ORARY)?\s+VIEW\b", re.IGNORECASE)


def names_views(function: object) -> bool:
    """Whether the function's code, or that of the project's helpers which it can reach, makes temporary views."""
    waiting, seen = [function], set[int]()
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, str) and _MAKES_VIEW.search(value):
            return True
        waiting += _used_by(value)
    return False


def _used_by(value: object) -> Iterator[object]:
    if isinstance(value, partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, MethodType):
        yield from (value.__func__, type(value.__self__))
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
    elif isinstance(value, FunctionType):
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                yield cell.cell_contents
        if not value.__code__.co_filename.startswith(INSTALLED):
            yield from (words := list(_words_in(value.__code__)))
            scopes = [value.__globals__]
            scopes += (vars(module) for word in words if isinstance(module := value.__globals__.get(word), ModuleType))
            yield from (scope[word] for scope in scopes for word in words if word in scope)
    elif isinstance(value, type):
        yield from (member for base in value.__mro__ for member in vars(base).values())
    elif callable(value):
        yield type(value)


def _words_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words_in(constant)
        elif isinstance(constant, str):
            yield constant
