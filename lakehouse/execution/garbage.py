"""Lets Spark free the rows that finished steps had it keep.

Spark holds them until Python drops their frames, and a step's frames are in cycles of references. Python looks for
old cycles by its count of objects, which says nothing of their size in Java, so that heap would fill first.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

# Collecting takes one part in this many of the steps' time.
_PARTS = 50

_owed = 0.0
"""The seconds of steps that are to pass before the next collection."""


@contextmanager
def collecting() -> Iterator[None]:
    """Wraps a step."""
    global _owed
    started = monotonic()
    yield
    ended = monotonic()
    _owed -= ended - started
    if _owed < 0:
        gc.collect()
        _owed = _PARTS * (monotonic() - ended)
