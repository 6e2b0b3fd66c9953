"""Catalogs that do not answer, and notes that several write at once."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from threading import Barrier

import psutil
import psycopg2
import pytest
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField, StringType
from sqlalchemy.exc import OperationalError
from thrift.transport.TTransport import TTransportException

from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.lake import pauses
from tests.services.catalogs import Glue, Metastore

SCHEMA = Schema(NestedField(1, "a", StringType()))
IMPATIENT = {"socket-timeout-ms": "1000"}


@contextmanager
def frozen(server):
    """Its sockets stay open and take what is sent, and no answer comes."""
    with ExitStack() as thawing:

        def freeze(process):
            process.suspend()
            thawing.callback(process.resume)

        freeze(main := psutil.Process(server.children[-1].process.pid))
        for process in main.children(recursive=True):
            with suppress(psutil.NoSuchProcess):  # It served a connection that has just been closed.
                freeze(process)
        yield


@pytest.mark.timeout(60, method="thread", func_only=True)
def test_a_call_to_postgres_ends_when_a_lock_holds_it_or_no_answer_comes(postgres, tmp_path):
    uri = postgres.database("patience")
    store = Store("lake", {"uri": uri, "warehouse": tmp_path.as_uri(), **IMPATIENT})
    store.create("raw.events", SCHEMA)
    with closing(psycopg2.connect(uri)) as other:
        other.cursor().execute("LOCK TABLE iceberg_tables")
        with pytest.raises(OperationalError, match="timeout"):
            store.load("raw.events")
    with frozen(postgres), pytest.raises(OperationalError, match="timeout"):
        store.load("raw.events")
    assert store.load("raw.events").name == "raw.events"


@pytest.mark.timeout(60, method="thread")
def test_a_call_to_hive_ends_when_no_answer_comes():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = Store("lake", {"uri": f"thrift://127.0.0.1:{silent.getsockname()[1]}", **IMPATIENT})
        with pytest.raises(TTransportException, match="timeout"):
            store.load("raw.events")


@contextmanager
def glue():
    with Glue() as server:
        login = {"glue.access-key-id": "lake", "glue.secret-access-key": "lake", "glue.region": "us-east-1"}
        yield {"type": "glue", "glue.endpoint": server.endpoint, **login}


@contextmanager
def hive():
    with Metastore() as server:
        yield {"uri": server.uri}


@pytest.mark.parametrize("start", [glue, hive])
def test_notes_that_are_written_at_once_all_stay(start):
    names, together = [f"raw.t{number}" for number in range(6)], Barrier(6)

    def pause(name):
        together.wait()
        pauses.pause(store, [name])

    with start() as properties, ThreadPoolExecutor(len(names)) as pool:
        store = Store("lake", properties)
        store.create_namespace("raw")
        list(pool.map(pause, names))
        assert pauses.paused_among(store, names) == set(names)
        store.catalog.drop_namespace("raw")  # No lock is left in it.


def test_the_lock_of_a_writer_that_died_in_glue_lapses():
    with glue() as properties:
        store = Store("lake", properties)
        store.create_namespace("raw")
        lock = {"Name": "lakehouse_lock", "Parameters": {"until": "1700000000"}}
        store.catalog.glue.create_table(DatabaseName="raw", TableInput=lock)
        pauses.pause(store, ["raw.events"])
        assert pauses.paused_among(store, ["raw.events"]) == {"raw.events"}
