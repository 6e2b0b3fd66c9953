"""Finds a function's source as a syntax tree, which unlike its bytecode is the same in every version of Python."""

import ast
import dis
import linecache
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from types import CodeType

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def definition_of(code: CodeType) -> Definition | None:
    """None if there is no source, as for a function made by `exec`."""
    linecache.checkcache(code.co_filename)
    found = _definitions("".join(linecache.getlines(code.co_filename))).get((code.co_name, code.co_firstlineno), [])
    if len(found) < 2:
        return found[0] if found else None
    # Of several lambdas on one line, it is the innermost whose body holds all its instructions.
    spans = [((line, column), (last, end)) for line, last, column, end in code.co_positions() if line and end]
    holding = (node for node in found if isinstance(node, ast.Lambda) and all(_holds(node.body, *s) for s in spans))
    return max(holding, key=lambda node: node.col_offset, default=None)


def global_names(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from global_names(constant)


@lru_cache(maxsize=256)
def _definitions(source: str) -> Mapping[tuple[str, int], Sequence[Definition]]:
    found = defaultdict[tuple[str, int], list[Definition]](list)
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The file is being edited.
        return {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found["<lambda>", node.lineno].append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            found[node.name, min(part.lineno for part in (node, *node.decorator_list))].append(node)
    return found


def _holds(node: ast.expr, start: tuple[int, int | None], end: tuple[int | None, int]) -> bool:
    first, last = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    return first <= (start[0], start[1] or 0) and (end[0] or 0, end[1]) <= last
