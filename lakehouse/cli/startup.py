"""Makes commands start sooner. Nearly all of a short command's time goes on imports."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """Stops collecting garbage until `loaded`, and at exit. It would scan the objects of all the imports many times."""
    gc.disable()
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.enable()


def loaded() -> None:
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
