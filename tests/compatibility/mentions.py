"""Finds the entries of a listing of the public surface that a program's source uses."""

import ast
from itertools import pairwise, takewhile

_RUNS_A_COMMAND = {"lakehouse", "started"}


def mentions(source, listing):
    """An argument counts only in a call of its own function, and a flag only with its own command."""
    tree = ast.parse(source)
    members = {entry.rpartition(".")[2]: entry for entry in listing if _is_member(entry)}
    # For **NAME in a call.
    assigned = {ast.unparse(node.targets[0]): node.value for node in tree.body if isinstance(node, ast.Assign)}

    def named(node):
        text = ast.unparse(node)
        return text if text in listing else members.get(getattr(node, "attr", None), text)

    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield named(node)
        elif isinstance(node, ast.Constant):
            yield f"environment: {node.value}"
        elif isinstance(node, ast.Call) and (owner := named(node.func)) in _RUNS_A_COMMAND:
            yield from _of_command([getattr(argument, "value", "?") for argument in node.args], listing)
        elif isinstance(node, ast.Call):
            for keyword in node.keywords:
                names = [keyword.arg] if keyword.arg else _keys(assigned.get(ast.unparse(keyword.value)))
                yield from (f"{owner}: {name}" for name in names)
                if keyword.arg == "options":
                    yield from (f"option: {name}" for name in _keys(keyword.value))


def _is_member(entry):
    return ": " not in entry and entry.count(".") == 2 and not entry.startswith("lh.testing.")


def _keys(node):
    return [key.value for key in node.keys] if isinstance(node, ast.Dict) else []


def _of_command(words, listing):
    before = list(takewhile(lambda word: f"lakehouse {word}" not in listing, words))
    yield "lakehouse"
    yield from (f"lakehouse: {word}" for word in before)
    if words := words[len(before) :]:
        yield (owner := f"lakehouse {words[0]}")
        yield from (f"{owner}: {word}" for word in words[1:])
        yield from (f"{owner}: {flag} {value}" for flag, value in pairwise(words))
        arguments = takewhile(lambda word: not str(word).startswith("-"), words[1:])
        yield from (f"{owner}: argument {number}" for number, _ in enumerate(arguments, 1))
