"""Loads the parts of Dagster that are not public when they are first needed, so that an upgrade cannot stop a run."""

from functools import cache
from importlib import import_module
from typing import Any

import dagster as dg

from lakehouse.logs import log


@cache
def private(module: str, name: str = "", *, without: str) -> Any:
    """The module, or a name in it. If this Dagster lacks it, warns once of what happens `without`, and gives None."""
    try:
        found = import_module(module)
        return getattr(found, name) if name else found
    except (ImportError, AttributeError) as error:
        skipped(str(error), without)
        return None


@cache
def skipped(cause: str, without: str) -> None:
    log.warning(
        "Dagster %s is not as lakehouse knows it (%s), so %s. Upgrade lakehouse.", dg.__version__, cause, without
    )
