"""Turns off Spark's costlier optimizations while only tiny steps run. For a few rows they cost more than they save."""

from collections.abc import Hashable
from threading import Lock

from pyspark.sql import SparkSession

# None of these changes a result, so it is safe to switch them while a query runs.
_FOR_TINY_STEPS = {
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.subexpressionElimination.enabled": "false",
}


class Tuning:
    """Switches the settings, which all steps on a session share. Any step that is not tiny restores the usual ones."""

    def __init__(self, session: SparkSession) -> None:
        self._session, self._lock = session, Lock()
        self._large: set[Hashable] = set()
        self._usual: dict[str, str | None] = {}

    def begin(self, step: Hashable, is_tiny: bool) -> None:
        with self._lock:
            if not is_tiny:
                self._large.add(step)
                self._restore()
            elif not (self._large or self._usual):
                self._usual = {key: self._session.conf.get(key) for key in _FOR_TINY_STEPS}
                for key, value in _FOR_TINY_STEPS.items():
                    self._session.conf.set(key, value)

    def end(self, step: Hashable) -> None:
        self._large.discard(step)

    def restore(self) -> None:
        with self._lock:
            self._restore()

    def _restore(self) -> None:
        while self._usual:
            key, value = self._usual.popitem()
            self._session.conf.set(key, value or "")
