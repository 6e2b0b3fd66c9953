"""The terminal. Results go to standard output (`out`), and all other messages to standard error (`talk`)."""

import logging
import os
import re
import sys
from typing import Any

from rich.console import Console
from rich.text import Text

from lakehouse.logs import log

DEBUG_VARIABLE = "LAKEHOUSE_DEBUG"

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MAX_SHOWN = 300


def without_controls(text: str) -> str:
    """Spells out the characters that would steer a terminal. Line breaks and tabs stay."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text)


def printable(text: str | None) -> str:
    """The start of a piece of input, on one line."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in (text or "")[:_MAX_SHOWN])
    return shown + "…" * (len(text or "") > _MAX_SHOWN)


class _Console(Console):
    def render_str(self, text: str, **settings: Any) -> Text:
        return super().render_str(without_controls(text), **settings)


def _console(descriptor: int) -> Console:
    """Makes a console that prints no markup. It copies the descriptor, so redirecting a JVM leaves it alone."""
    stream = os.fdopen(os.dup(descriptor), "w", encoding=sys.stdout.encoding, errors="replace")
    width = None if stream.isatty() else 10_000
    return _Console(file=stream, markup=False, emoji=False, highlight=False, width=width)


out, talk = _console(1), _console(2)


class _Talk(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            talk.print(self.format(record), style="yellow")
        except OSError:  # the terminal may be gone
            self.handleError(record)


log.addHandler(_Talk(logging.DEBUG if os.environ.get(DEBUG_VARIABLE) else logging.WARNING))
log.setLevel(logging.DEBUG)
log.propagate = False
