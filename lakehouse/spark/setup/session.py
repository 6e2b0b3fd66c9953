"""Prepares the Spark session that a run is given, and detects when it has died."""

import logging
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any, cast

from pyspark import cloudpickle
from pyspark.sql import SparkSession

from lakehouse.logs import logged


def ship_by_value(modules: Iterable[str]) -> None:
    """Makes UDFs carry the code that they use from these modules, so executors need no current copy of the project."""
    for name in modules:
        if module := sys.modules.get(name):
            cloudpickle.register_pickle_by_value(module)  # type: ignore[no-untyped-call]


def retry_briskly(session: SparkSession) -> None:
    """Shortens a Connect client's retries. By default it waits ten minutes in all, and up to one between tries."""
    if is_connect(session):
        from pyspark.sql.connect.client.retries import DefaultPolicy

        client = cast(Any, session).client
        client.set_retry_policies([DefaultPolicy(max_retries=18, max_backoff=2000)])


def allow_deep_plans() -> None:
    """A Connect client nests a plan in protobuf messages, which by default end at a depth of 100: six CTEs or so."""
    import_module("google._upb._message").SetAllowOversizeProtos(True)


def adopt_thread(session: SparkSession, tag: str) -> None:
    """Gives this thread's Spark jobs the tag, and makes `session` the one that users' code finds active here."""
    session.clearTags()
    session.addTag(tag)
    if type(session).getActiveSession() is None:
        if is_connect(session):
            cast(Any, session)._set_default_and_active_session(session)
        else:
            cast(Any, session)._jvm.org.apache.spark.sql.SparkSession.setActiveSession(session._jsparkSession)


def is_connect(session: SparkSession) -> bool:
    return type(session).__module__.startswith("pyspark.sql.connect")


def is_alive(session: SparkSession) -> bool:
    """Whether the session can run a query. It cannot after its server restarts, or its driver loses its master."""
    with logged("A trial query", logging.INFO):
        return len(session.range(0, 1, numPartitions=1).collect()) == 1
    return False
