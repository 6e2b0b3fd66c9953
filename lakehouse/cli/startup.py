"""Makes commands start sooner. Nearly all of a short command's time goes on imports."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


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


def spare_pandas() -> None:
    """For commands that read no rows. PyIceberg imports Arrow's datasets, which import pandas only if they can."""
    if "pandas" not in sys.modules:
        sys.modules["pandas"] = None  # type: ignore[assignment]
        try:
            import_module("pyarrow.dataset")
        finally:
            del sys.modules["pandas"]
