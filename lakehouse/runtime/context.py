"""What a run works with."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from threading import Lock
from typing import Self

from pyspark.sql import SparkSession

from lakehouse.kinds.table import Table
from lakehouse.planning.inputs import Limits
from lakehouse.runtime.code import Code
from lakehouse.spark.settings import REQUIRED, catalog_settings
from lakehouse.spark.tables import Tables
from lakehouse.storage.catalog import Store


@dataclass
class Context:
    """Spark is started only when there are rows to process. Leaving restores the session's settings."""

    store: Store
    start_spark: Callable[[], SparkSession] | None
    """None where only metadata may be read, as in a sensor."""

    tables: Sequence[Table] = ()
    """All that the project declares, whichever of them this run moves."""

    max_drift: timedelta | None = None
    limits: Limits = field(default_factory=Limits)
    labels: Mapping[str, str] = field(default_factory=dict)
    """Added to the summary of each snapshot, such as the id of the Dagster run."""

    clock: Callable[[], datetime] = lambda: datetime.now(UTC)
    code: Code = field(default_factory=Code)
    assumed_watermarks: dict[str, datetime] = field(default_factory=dict)
    """For external tables, which cannot store them."""

    _spark: Tables | None = field(default=None, init=False)
    _replaced: dict[str, str | None] = field(default_factory=dict, init=False)
    _lock: Lock = field(default_factory=Lock, init=False)

    @property
    def may_read_rows(self) -> bool:
        return self.start_spark is not None

    @property
    def spark(self) -> Tables:
        assert self.start_spark is not None
        with self._lock:
            if self._spark is None:
                session = self.start_spark()
                self._replaced = {key: session.conf.get(key) for key in REQUIRED}
                for key, value in (REQUIRED | catalog_settings(self.store.name, self.store.properties)).items():
                    session.conf.set(key, value)
                self._spark = Tables(session, self.store.name)
            return self._spark

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._spark and kind is None:
            with suppress(Exception):  # a session that has died has no settings to restore
                for key, value in self._replaced.items():
                    if value is not None and value != REQUIRED[key]:
                        self._spark.session.conf.set(key, value)
