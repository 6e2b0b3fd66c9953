"""Lays compiled SQL out on the lines of its file, so that an error's line number is one that the user can open."""

from bisect import bisect_right
from difflib import SequenceMatcher
from itertools import accumulate

from sqlglot.errors import TokenError

from lakehouse.sql.tokens import tokens_of


def on_lines_of(source: str, compiled: str) -> str:
    """Comments go, since they would swallow what follows them on a line."""
    try:
        tokens = tokens_of(compiled)
    except TokenError:  # Declaring it says what is wrong.
        return compiled
    ends, origins = list(accumulate(len(line) + 1 for line in compiled.split("\n"))), _origins(source, compiled)
    pieces, line, position = [], 0, 0
    for token in tokens:
        gap, word = compiled[position : token.start], compiled[token.start : token.end + 1]
        breaks = max(0, origins.get(bisect_right(ends, token.start), 0) - line) if gap else 0
        if breaks:
            indent = gap.rpartition("\n")[2]
            pieces.append("\n" * breaks + (indent if indent.isspace() else ""))
        elif gap:
            pieces.append(" ")
        pieces.append(word)
        line, position = line + breaks + word.count("\n"), token.end + 1
    return "".join(pieces)


def _origins(source: str, compiled: str) -> dict[int, int]:
    """For each line that is not blank, the line of the source that it most likely came from."""
    old, new = ({n: line.strip() for n, line in enumerate(t.split("\n")) if line.strip()} for t in (source, compiled))
    old_numbers, new_numbers, found = list(old), list(new), {}
    matcher = SequenceMatcher(None, list(old.values()), list(new.values()), autojunk=False)
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        for offset in range(new_end - new_start):
            index = max(0, min(old_start + offset, old_end - 1))
            found[new_numbers[new_start + offset]] = old_numbers[index] if old_numbers else 0
    return found
