"""`lh.queries`: a folder of SQL files, each of which is a table."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from os import PathLike
from pathlib import Path
from typing import Any

from lakehouse.declaring.code.statement import MAX_CHARACTERS, Statement, refusing
from lakehouse.declaring.options import Options, choice, did_you_mean, users_line
from lakehouse.declaring.screening import fail, warn
from lakehouse.declaring.views import Readable
from lakehouse.errors import DeclarationError
from lakehouse.kinds.query import declare, readable, tables_read
from lakehouse.kinds.view import declare_view
from lakehouse.sql.parsing import Refused

_LEADING_COMMENTS = re.compile(r"(?:\s*(?:--[^\n]*|/\*.*?\*/))*", re.DOTALL)
_KEYWORD = re.compile(r"([a-z_][\w.]*)\s*([=:])\s*(\S.*)")
_KEYWORDS = sorted({"event_time", "expect", "incremental", "materialized", *Options.__optional_keys__})
_ACTIONS = {"warn": warn, "fail": fail}


class Queries(list[Any]):
    """The tables and views of a folder, in dependency order. Pick one by its name: `models["shop.revenue"]`."""

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if (found := next((table for table in self if table.name == key), None)) is None:
            raise DeclarationError(f"No query is named {key}.{did_you_mean(key, [table.name for table in self])}")
        return found


def queries(folder: str | PathLike[str], *, tables: Iterable[Readable] = ()) -> Queries:
    """Declares a table for each file: `<folder>/shop/revenue.sql` is `shop.revenue`, also from a subfolder of `shop`.

    Args:
        folder: If it is relative, it lies beside the file that calls this.
        tables: What the queries read, beside each other. They name each as `namespace.table`.
    """
    known = {table.name.lower(): table for table in (readable(each, "An item of tables") for each in tables)}
    files = _files(Path(users_line().rpartition(":")[0]).parent, Path(folder))
    statements, keywords, names = {}, {}, dict.fromkeys([*known, *files])
    for key, (name, path) in files.items():
        with refusing(name, f"{path}:1", in_file=True):
            if key in known:
                raise Refused(f"It is declared at {known[key].declared_at} too. Rename one.")
            text = _read(path)
            statements[key], keywords[key] = Statement.of(text, f"{path}:1", names), _keywords(text)
            tables_read(statements[key], names)
    declared = Queries()
    for key in _in_order(statements, files):
        name, path = files[key]
        try:
            is_view = choice(keywords[key].pop("materialized", "table"), "materialized", "table", "view") == "view"
            kind = declare_view if is_view else declare
            known[key] = kind(name, statements[key], tables_read(statements[key], known), keywords[key])
        except DeclarationError as error:
            raise DeclarationError(f"{name} ({path}:1): {error}") from None
        declared.append(known[key])
    return declared


def _files(caller: Path, folder: Path) -> dict[str, tuple[str, Path]]:
    """Each query's name and file, by its name in lower case."""
    root, found = (caller / folder).resolve(), dict[str, tuple[str, Path]]()
    if not root.is_dir():
        raise DeclarationError(f"There is no folder {root} ({users_line()}).")
    for path in sorted(root.rglob("*")):
        parts = path.relative_to(root).with_suffix("").parts
        if path.suffix.lower() != ".sql" or not path.is_file() or any(part.startswith(".") for part in parts):
            continue
        if len(parts) < 2:
            raise DeclarationError(f"{path}:1: A query's file is <namespace>/<table>.sql in {root}. Move it.")
        name = f"{parts[0]}.{parts[-1]}"
        if (other := found.setdefault(name.lower(), (name, path))[1]) != path:
            raise DeclarationError(
                f"{path}:1: {other} is {name} too, whatever its subfolder and letter case. Rename one."
            )
    if not found:
        raise DeclarationError(f"{root} has no file such as shop/revenue.sql ({users_line()}).")
    return found


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise Refused("The file is not UTF-8. Save it as that.") from None


def _keywords(text: str) -> dict[str, Any]:
    """Reads the lines such as `-- partition = "hour"` in the comments before the query."""
    found: dict[str, Any] = {}
    comments = _LEADING_COMMENTS.match(text)
    for number, line in enumerate(comments[0].splitlines() if comments else (), start=1):
        if not (match := _KEYWORD.fullmatch(line.strip().removesuffix("*/").strip("-/* \t"))):
            continue
        keyword, _, entry = match[1].partition(".")
        if keyword not in _KEYWORDS:
            if match[2] == ":" and not get_close_matches(keyword, _KEYWORDS, cutoff=0.8):
                continue  # It is prose, such as "note: ...".
            raise Refused(f"{keyword} is no keyword.{did_you_mean(keyword, _KEYWORDS)}", number)
        target = found.setdefault(keyword, {}) if entry else found
        if not isinstance(target, dict) or (entry or keyword) in target:
            raise Refused(f"{match[1]} is given twice.", number)
        target[entry or keyword] = _value(match[3])
    if isinstance(rules := found.get("expect"), Mapping):
        found["expect"] = {name: _expectation(rule) for name, rule in rules.items()}
    return found


def _value(text: str) -> Any:
    """A value as TOML spells it, or else plain text."""
    for written in (text, text := text.partition(" --")[0].strip()):  # Another comment may follow it.
        with suppress(tomllib.TOMLDecodeError):
            if isinstance(value := tomllib.loads(f"value = {written}")["value"], str | int | list | dict):
                return value
    return text


def _expectation(rule: Any) -> Any:
    is_wrapped = isinstance(rule, dict) and len(rule) == 1 and rule.keys() <= _ACTIONS.keys()
    return next(_ACTIONS[action](condition) for action, condition in rule.items()) if is_wrapped else rule


def _in_order(statements: Mapping[str, Statement], files: Mapping[str, tuple[str, Path]]) -> list[str]:
    graph = {key: [read for read in statement.tables if read in statements] for key, statement in statements.items()}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        (name, path), line = files[cycle[0]], statements[cycle[0]].tables[cycle[1]]
        chain = ", which reads ".join(files[key][0] for key in cycle[1:])
        raise DeclarationError(f"{name} ({path}:{line}): It reads {chain}. Break this cycle.") from None
