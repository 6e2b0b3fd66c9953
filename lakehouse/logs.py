"""Logs the errors that the work can go on without."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("lakehouse")


@contextmanager
def logged(what: str, level: int = logging.WARNING) -> Iterator[None]:
    """Goes on after an error in the block, and logs that `what` failed."""
    try:
        yield
    except Exception as error:
        log.log(level, "%s failed: %s", what, str(error).strip().partition("\n")[0] or repr(error))
        log.debug("The cause was:", exc_info=True)
