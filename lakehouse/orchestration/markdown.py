"""Dagster shows descriptions as Markdown. A file's name, a value or SQL must stay text there."""

import inspect
import re
from collections.abc import Iterator

# An underscore inside a word, as in a column's name, means nothing to Markdown.
_MARKUP = re.compile(r"(?m)[\\`*\[~|]|[<&](?=\S)|(?<!\w)_+|^[#>=+-]")

# A word, or what must stay in one piece: a text, a quoted name or a comment.
_PIECE = re.compile(r"""(?:'[^']*'|"[^"]*"|`[^`]*`|--.*|\S)+""")
# A longer line of code widens the page's table of metadata, and so cuts off its other rows.
_WIDTH = 60


def literal(text: str) -> str:
    return _MARKUP.sub(lambda found: "".join(f"\\{character}" for character in found[0]), text)


def fenced(sql: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", sql))])
    lines = (part for line in inspect.cleandoc(sql).splitlines() for part in _wrapped(line))
    return "\n".join([f"{fence}sql", *lines, fence])


def _wrapped(line: str) -> Iterator[str]:
    margin, start, end = " " * (len(line) - len(line.lstrip()) + 2), 0, 0
    for piece in _PIECE.finditer(line):
        if end > start and piece.end() - start + len(margin) > _WIDTH:
            yield margin * bool(start) + line[start:end]
            start = piece.start()
        end = piece.end()
    yield margin * bool(start) + line[start:]
