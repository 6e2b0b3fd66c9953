"""The terminal. Results go to standard output, and all talk about them to standard error."""

import os
import sys

from rich.console import Console


def _console(descriptor: int) -> Console:
    """Names and values are text, never markup. It has its own descriptor, which a starting JVM cannot take."""
    stream = os.fdopen(os.dup(descriptor), "w", encoding=sys.stdout.encoding, errors="replace")
    width = None if stream.isatty() else 10_000
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=width)


out, talk = _console(1), _console(2)

_MAX_SHOWN = 300


def printable(text: str | None) -> str:
    """Input may hold anything, and must not steer the terminal."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in (text or "")[:_MAX_SHOWN])
    return shown + "…" * (len(text or "") > _MAX_SHOWN)
