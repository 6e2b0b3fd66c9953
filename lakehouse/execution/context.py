"""Holds what the steps of a run share: the catalog, the Spark session, the limits and the clock."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from threading import Event, Lock, Thread
from typing import Self

from pyspark.sql import SparkSession

from lakehouse.declaring.table import Table
from lakehouse.errors import SetupError, SparkLost
from lakehouse.execution.code import Code
from lakehouse.execution.workers import Task, current_task, require_not_stopped
from lakehouse.logs import logged
from lakehouse.planning.inputs import Limits
from lakehouse.spark.failures import explain
from lakehouse.spark.setup.catalog import attach
from lakehouse.spark.setup.pinning import Replaced, pin_settings, restore_settings
from lakehouse.spark.setup.session import adopt_thread, allow_deep_plans, is_alive, retry_briskly, ship_by_value
from lakehouse.spark.setup.tuning import Tuning
from lakehouse.spark.tables import Tables
from lakehouse.storage.catalogs.store import Store


@dataclass
class Context:
    """A run's resources. Spark starts on first use, and a `with` that ends without error restores its settings."""

    store: Store
    start_spark: Callable[[], SparkSession] | None
    """Starts Spark. It is None where only metadata may be read, as in a sensor."""

    tables: Sequence[Table] = ()
    """All the tables that the project declares, including those that this run does not update."""

    max_drift: timedelta | None = None
    limits: Limits = field(default_factory=Limits)
    labels: Mapping[str, str] = field(default_factory=dict)
    """Added to the summary of each snapshot, such as the id of the Dagster run."""

    clock: Callable[[], datetime] = lambda: datetime.now(UTC)
    given_time: datetime | None = None
    """What users' SQL sees in place of the `clock`."""

    code: Code = field(default_factory=Code)
    projects: Sequence[str] = ("lakehouse",)
    """The names of the project's pipelines. The last is noted on the tables that are created."""

    assumed_watermarks: dict[str, datetime] = field(default_factory=dict)
    """The watermarks assumed for external tables, which have no progress record to store them in."""

    should_end: Event = field(default_factory=Event)
    """Set from outside to end the run. A run that follows its inputs then starts no further step."""

    _spark: Tables | None = field(default=None, init=False)
    _tuning: Tuning | None = field(default=None, init=False)
    _replaced: Replaced = field(default_factory=dict, init=False)
    _lock: Lock = field(default_factory=Lock, init=False)

    @property
    def may_read_rows(self) -> bool:
        return self.start_spark is not None

    def time_for_sql(self) -> datetime:
        return self.given_time or self.clock()

    @property
    def spark(self) -> Tables:
        assert self.start_spark is not None
        with self._lock:
            if self._spark is None:
                session = self._ready_session(self.start_spark)
                self._spark, self._tuning = Tables(session, self.store.name, self._is_tiny), Tuning(session)
        require_not_stopped()
        if (task := current_task()) and not task.uses_spark:
            task.uses_spark = True
            adopt_thread(self._spark.session, task.tag)
            assert self._tuning is not None
            self._tuning.begin(task.tag, task.size is not None and self._is_tiny(task.size))
        return self._spark

    def release(self, task: Task) -> None:
        """Stops a task that has ended or was given up from affecting the session's tuning."""
        if self._tuning:
            self._tuning.end(task.tag)

    def stop(self, task: Task) -> None:
        task.stop()

        def interrupt() -> None:
            with logged("Interrupting a step in Spark", logging.INFO):  # Spark itself may be hung or dead.
                if self._spark and task.uses_spark:
                    self._spark.session.interruptTag(task.tag)

        Thread(target=interrupt, daemon=True).start()

    def restore_tuning(self) -> None:
        if self._tuning:
            with logged("Restoring the settings of the Spark session"):
                self._tuning.restore()

    def require_spark_alive(self, error: Exception) -> None:
        """Raises `SparkLost` if Spark has died, in which case `error` is not a table's fault."""
        if self._spark and not is_alive(self._spark.session):
            raise SparkLost(f"Spark has stopped or was started again: {explain(error)}") from error

    def _is_tiny(self, size: int) -> bool:
        return size < self.limits.tiny_bytes

    def _ready_session(self, start: Callable[[], SparkSession]) -> SparkSession:
        try:
            retry_briskly(session := start())
            allow_deep_plans()
            self._replaced = pin_settings(session)
            attach(session, self.store.name, self.store.properties)
        except SetupError:
            raise
        except Exception as error:
            raise SparkLost(f"Spark did not start: {explain(error)}") from error
        ship_by_value(self.code.modules)
        return session

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._spark and kind is None:
            with logged("Restoring the settings of the Spark session"):
                restore_settings(self._spark.session, self._replaced)
