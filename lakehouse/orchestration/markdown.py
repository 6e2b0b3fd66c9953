"""Dagster shows descriptions as Markdown. A file's name, a value or SQL must stay text there."""

import inspect
import re

# An underscore inside a word, as in a column's name, means nothing to Markdown.
_MARKUP = re.compile(r"(?m)[\\`*\[~|]|[<&](?=\S)|(?<!\w)_+|^[#>=+-]")


def literal(text: str) -> str:
    return _MARKUP.sub(lambda found: "".join(f"\\{character}" for character in found[0]), text)


def fenced(sql: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", sql))])
    return f"{fence}sql\n{inspect.cleandoc(sql)}\n{fence}"
