"""Checks a declaration when it loads, and names the table, the line and the fix."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar

from lakehouse.declaring.table import Table
from lakehouse.errors import DeclarationError
from lakehouse.planning.ranges import Grain
from lakehouse.planning.times import Duration, Instant, parse_duration, parse_instant

_NAME = re.compile(r"[A-Za-z_]\w*\.[A-Za-z_]\w*", re.ASCII)
_SIDE_TABLES = ("__quarantine", "__files", "__memory", "__successor")

JoinKey = str | Sequence[str] | Mapping[str, str]
Choice = TypeVar("Choice", bound=str)


class ReadOptions(TypedDict, total=False):
    """The keywords that every table takes."""

    partition: Literal["hour", "day"]
    retention: Duration
    max_lag: Duration
    renamed_from: str
    description: str
    columns: Mapping[str, str]
    asset_key: str | Sequence[str]
    group: str
    owners: Sequence[str]
    tags: Mapping[str, str]


class Options(ReadOptions, total=False):
    """The keywords of every table that lakehouse writes."""

    since: Instant
    version: int
    every: Duration
    tick: Duration
    sort_by: str | Sequence[str]
    table_properties: Mapping[str, str]


@contextmanager
def declaring(name: str) -> Iterator[None]:
    try:
        yield
    except DeclarationError as error:
        raise DeclarationError(f"{name} ({users_line()}): {error}") from None


def common(
    name: str, kind: str, options: Options, default_grain: Grain | None, unchecked: bool = False
) -> dict[str, Any]:
    """The fields of every table that lakehouse writes."""
    require_name(name)
    fields = described(name, kind, options, Options.__optional_keys__, default_grain)
    version, since = options.get("version", 1), options.get("since")
    if not isinstance(version, int) or version < 0:
        raise DeclarationError(f"version is {version!r}. Give a whole number, and raise it to rebuild.")
    if not isinstance(unchecked, bool):
        raise DeclarationError(f"unchecked is {unchecked!r}. Give True or False.")
    if (tick := optional_duration(options.get("tick"), "tick")) is not None and tick < timedelta(seconds=1):
        raise DeclarationError(f'tick is {options.get("tick")!r}. Give a second or more, such as "10m".')
    return fields | {
        "tick": tick,
        "is_unchecked": unchecked,
        "since": since if since is None or since == "now" else parse_instant(since, "since"),
        "version": version,
        "every": optional_duration(options.get("every"), "every"),
        "sort_by": names(options.get("sort_by", ()), "sort_by"),
        "table_properties": {k: str(v) for k, v in options.get("table_properties", {}).items()},
    }


def require_name(name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name) or name.endswith(_SIDE_TABLES):
        raise DeclarationError(
            'A name is "namespace.table", in letters, digits and underscores, such as "raw.orders", '
            f"and does not end in {' or '.join(_SIDE_TABLES)}."
        )


def described(
    name: str, kind: str, options: ReadOptions, known: frozenset[str], default_grain: Grain | None
) -> dict[str, Any]:
    """Checks the options and returns the fields that every `Table` has. No `default_grain` means no event time."""
    known -= set() if default_grain else {"partition", "since", "retention", "max_lag"}
    if unknown := min(options.keys() - known, default=None):
        raise DeclarationError(f"lh.{kind} takes no {unknown}=.{did_you_mean(unknown, sorted(known))}")
    if (retention := optional_duration(options.get("retention"), "retention")) == timedelta(0):
        raise DeclarationError("retention is zero. To keep rows for ever, leave it out.")
    for what, type_ in {"description": str, "group": str, "tags": Mapping, "table_properties": Mapping}.items():
        if not isinstance(value := options.get(what), type_ | None):
            raise DeclarationError(
                f"{what} is {value!r}. Give {'text' if type_ is str else 'names with their values'}."
            )
    columns = options.get("columns", {})
    if not isinstance(columns, Mapping) or not all(isinstance(text, str) for pair in columns.items() for text in pair):
        raise DeclarationError(f'columns is {columns!r}. Give each its description: {{"id": "The order."}}.')
    former = options.get("renamed_from")
    if former is not None and not (isinstance(former, str) and "." in former and former != name):
        raise DeclarationError(f'renamed_from is {former!r}. Give the name that it had before, such as "raw.orders".')
    key: Any = options.get("asset_key", name.split("."))
    key = getattr(key, "key", key)  # of an asset
    return {
        "name": name,
        "kind": kind,
        "declared_at": users_line(),
        "grain": default_grain and Grain(choice(options.get("partition", default_grain), "partition", *Grain)),
        "renamed_from": former,
        "retention": retention,
        "max_lag": optional_duration(options.get("max_lag"), "max_lag"),
        "description": options.get("description"),
        "columns": dict(columns),
        "asset_key": list(key.split("/") if isinstance(key, str) else getattr(key, "path", key)),
        "group": options.get("group", re.sub(r"\W", "_", name.split(".")[0], flags=re.ASCII)),
        "owners": names(options.get("owners", ()), "owners"),
        "tags": dict(options.get("tags", {})),
    }


def optional_duration(value: Duration | None, what: str) -> timedelta | None:
    return None if value is None else parse_duration(value, what)


def optional_column(value: object, what: str) -> str | None:
    if value is None or (isinstance(value, str) and value):
        return value
    raise DeclarationError(f"{what} is {value!r}. Give the name of a timestamp column.")


def names(value: str | Sequence[str], what: str, *, required: bool = False) -> tuple[str, ...]:
    listed = (value,) if isinstance(value, str) else value
    if not isinstance(listed, list | tuple) or not all(isinstance(name, str) and name for name in listed):
        raise DeclarationError(f"{what} is {value!r}. Give a list of names.")
    if required and not listed:
        raise DeclarationError(f"{what} is empty. Name at least one column.")
    if len(set(listed)) < len(listed):
        raise DeclarationError(f"{what} is {value!r}. Give each name once.")
    return tuple(listed)


def join_keys(key: JoinKey) -> tuple[Sequence[str], Sequence[str]]:
    """The key's columns on the left and on the right."""
    left = names(list(key) if isinstance(key, Mapping) else key, "key", required=True)
    return left, names(list(key.values()), "key") if isinstance(key, Mapping) else left


def choice(value: Choice, what: str, *allowed: Choice) -> Choice:
    if value not in allowed:
        raise DeclarationError(f"{what} is {value!r}. Give {' or '.join(repr(str(a)) for a in allowed)}.")
    return value


def a_table(value: object, what: str, *, is_read: bool = True) -> Table:
    if getattr(value, "kind", None) == "view":
        raise DeclarationError(f"{what} is {value!r}, which has no table. Only SQL can read it: make it an lh.query.")
    if not isinstance(value, Table):
        raise DeclarationError(f"{what} is {value!r}. Pass the table itself, as lh.source or another kind returned it.")
    if is_read and not value.can_be_read:
        raise DeclarationError(f"{what} is {value.name}, a {value.kind}, which has no rows. Read its table instead.")
    return value


def a_stream(value: object, what: str) -> tuple[Table, str, Grain]:
    """Checks that `value` is a table with event time. Returns it with its event-time column and partitioning."""
    table = a_table(value, what)
    if table.event_time is None:
        raise DeclarationError(
            f"{what} is {table.name}, which has no event time. Declare it with event_time= if its kind has that, "
            "or else use it in lookups=, or in an lh.by_key."
        )
    return table, table.event_time, table.grain or Grain.DAY


def did_you_mean(wrong: str, right: Sequence[str]) -> str:
    close = [name for name in right if name.lower() == wrong.lower()] or get_close_matches(wrong, right, n=1)
    return f" Did you mean {close[0]}?" if close else f" There are: {', '.join(right)}."


def users_line() -> str:
    library = Path(__file__).parents[1]
    frame = inspect.currentframe()
    while frame and frame.f_back:
        path = Path(frame.f_code.co_filename)
        if not path.is_relative_to(library) and path.name != "contextlib.py":
            break
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "unknown"
