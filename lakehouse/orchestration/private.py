"""The guard around the parts of Dagster that are not public, so that an upgrade cannot stop a run."""

from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

import dagster as dg

from lakehouse.logs import log

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def guarded(*, without: str, gives: Any) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """If what the function uses is gone or takes other arguments, it warns once of what happens `without`."""

    def guard(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            try:
                return function(*arguments, **keywords)
            except (ImportError, AttributeError, TypeError) as error:
                skipped(str(error), without)
                otherwise: Result = gives
                return otherwise

        return call

    return guard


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
