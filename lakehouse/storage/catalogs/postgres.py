"""A SQL catalog in PostgreSQL, whose every call ends.

The server gives up a statement that waits too long, as for a lock. If the server itself is silent, only closing
the socket ends the call, since libpq has no timeout for an answer.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Timer
from typing import Any

import psycopg2  # type: ignore[import-untyped]
from psycopg2 import extensions
from sqlalchemy import event

from lakehouse.spark.setup.timeouts import seconds_to_answer
from lakehouse.storage.catalogs.sql import CachingSqlCatalog


class PostgresCatalog(CachingSqlCatalog):
    def __init__(self, name: str, **properties: str) -> None:
        # This is the same driver as dagster-postgres's. The ping replaces connections that an outage has broken.
        uri = properties["uri"].replace("postgresql:", "postgresql+psycopg2:", 1)
        super().__init__(name, **{"pool_pre_ping": "true", **properties, "uri": uri})

    def _init_catalog(self) -> None:
        """PyIceberg calls this between making its engine and first using it."""
        event.listen(self.engine, "do_connect", self._connect, named=True)
        super()._init_catalog()

    def _connect(self, cparams: dict[str, Any], **_: object) -> "_Connection":
        seconds = seconds_to_answer(self.properties)
        settings = {"connect_timeout": seconds, **cparams}
        connection: _Connection = psycopg2.connect(connection_factory=_Connection, cursor_factory=_Cursor, **settings)
        connection.seconds = seconds + 1  # The server's own error comes first, and says more.
        connection.cursor().execute("SET statement_timeout = %s", [seconds * 1000])
        connection.commit()
        return connection


class _Connection(extensions.connection):  # type: ignore[misc]
    seconds: int

    def commit(self) -> None:
        with self.deadline():
            super().commit()

    def rollback(self) -> None:
        with self.deadline():
            super().rollback()

    @contextmanager
    def deadline(self) -> Iterator[None]:
        has_passed = Event()

        def cut() -> None:
            has_passed.set()
            with suppress(OSError):  # The call has just ended.
                copy.shutdown(socket.SHUT_RDWR)

        with socket.socket(fileno=os.dup(self.fileno())) as copy:
            timer = Timer(self.seconds, cut)
            timer.daemon = True
            timer.start()
            try:
                yield
            except psycopg2.Error as error:
                if has_passed.is_set():
                    raise psycopg2.OperationalError(f"timeout: no answer came in {self.seconds} s") from error
                raise
            finally:
                timer.cancel()


class _Cursor(extensions.cursor):  # type: ignore[misc]
    def execute(self, *arguments: Any) -> None:
        with self.connection.deadline():
            super().execute(*arguments)
