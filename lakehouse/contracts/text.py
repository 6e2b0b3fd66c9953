"""Reads the text of an analyzed plan, which is all that Spark Connect gives of it. It raises at what it cannot read.

Spark quotes neither names nor texts there. Names are found where they are defined, and set aside. Texts that could be
taken for syntax are for the caller to replace by `cast(X'...' AS string)` before Spark sees them.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from lakehouse.contracts.operators import Expression, Operator
from lakehouse.contracts.written import read_expressions

_LINE = re.compile(r"((?:[ :] {2})*[:+]- )?([A-Z]\w*) ?(.*)")
_DEFINED = re.compile(r" AS ((?:(?!#\d).)*)#\d")
_READ = (
    *("Project", "Aggregate", "Window", "Deduplicate", "CTERelationRef", "LocalRelation", "Filter", "GlobalLimit"),
    *("Offset", "LateralJoin", "Generate", "Expand", "Join"),
)


def read_text(text: str, names: Iterable[str]) -> Operator:
    """`names` are those of the given frames' columns."""
    text, odd_names = _with_plain_names(text, {*names, *_DEFINED.findall(text)})
    path: list[tuple[int, Operator]] = []
    for line in text.splitlines():
        if not (match := _LINE.fullmatch(line)) or bool(match[1]) != bool(path):
            raise ValueError(f"a line of the plan cannot be read: {line[:80]}")
        depth = len(match[1] or "") // 3
        while path and path[-1][0] >= depth:
            path.pop()
        if any(above.is_given for _, above in path[-2:-1]):
            continue
        operator = _operator(match[2], match[3], odd_names)
        if path:
            above_depth, above = path[-1]
            (above.children if depth == above_depth + 1 else above.subqueries).append(operator)
        path.append((depth, operator))
    return path[0][1]


def _with_plain_names(text: str, names: set[str]) -> tuple[str, Mapping[str, str]]:
    odd = sorted((name for name in names if not re.fullmatch(r"\w*", name)), key=len, reverse=True)
    plain = {name: f"_odd_name_{index}" for index, name in enumerate(odd)}
    if odd:
        text = re.sub(rf"(?<!\w)(?:{'|'.join(map(re.escape, odd))})(?=#\d)", lambda found: plain[found[0]], text)
    return text, {short: name for name, short in plain.items()}


def _operator(name: str, rest: str, odd_names: Mapping[str, str]) -> Operator:
    if name not in _READ:
        return Operator(name, rest.partition(",")[0] if name == "CTERelationDef" else rest.strip("`"))
    found = read_expressions(rest, odd_names)
    operator = Operator(name, expressions=[each for each in found if each.name != "#list" or each.arguments])
    if name in ("Join", "LateralJoin", "CTERelationRef"):
        label = found[1 if name == "LateralJoin" else 0]
        return replace(operator, text=label.text, expressions=[e for e in operator.expressions if e is not label])
    if name == "Generate":
        return replace(
            operator, expressions=[found[0], found[-1] if found[-1].name == "#list" else Expression("#list")]
        )
    return operator
