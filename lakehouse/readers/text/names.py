"""What names tell: a file's format, and which declared column a name in it stands for."""

import re
from collections.abc import Sequence

# Leading punctuation is kept, so that `_id` differs from `id`. Python and Spark read this pattern alike.
PUNCTUATION = r"^\s+|(?<=\S)[\s_.-]+"

FORMATS = {"json": "json", "jsonl": "json", "ndjson": "json", "csv": "csv", "tsv": "csv", "parquet": "parquet"}
PACKED = re.compile(r"(?i)\.(gz|gzip|bz2|xz|zip|zst|zstd|lz4|snappy|deflate)$")


def format_of(name: str, declared: str | None = None) -> str | None:
    return FORMATS.get(declared or PACKED.sub("", name).rpartition(".")[2].lower())


def loose(name: str) -> str:
    """A column's name without its case, spaces, dots, dashes and underscores."""
    return re.sub(PUNCTUATION, "", name.lower())


def match_columns(found: Sequence[str], declared: Sequence[str]) -> dict[str, int]:
    """For each declared column that a file has, its position there. An exact name comes first."""
    first = {name: index for index, name in reversed(list(enumerate(found)))}
    exact = {name: first[name] for name in declared if name in first}
    others = {loose(name): index for index, name in reversed(list(enumerate(found))) if name not in exact}
    return {name: others[loose(name)] for name in declared if loose(name) in others} | exact
