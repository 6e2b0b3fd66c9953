"""A run that kills itself in its n-th catalog commit: with the metadata written, and the pointer not yet moved.

That is after commit n - 1 and before commit n, so the values of n cover every moment that matters.
"""

import os
import signal
import sys

from pyiceberg.catalog.sql import SqlCatalog
from pyspark.sql import SparkSession

import lakehouse as lh
from lakehouse.runtime.context import Context
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.runner import Runner
from lakehouse.storage.catalog import Store

raw = lh.source("raw.events", lh.Files("events"), schema="id string, key string, t timestamp", event_time="t")


@lh.by_row("clean.events", raw, expect={"has_key": "key IS NOT NULL"})
def clean(rows):
    return rows


if __name__ == "__main__":
    commits_left, write_metadata = int(sys.argv[1]), SqlCatalog._write_metadata

    def write_and_maybe_die(*arguments, **keywords):
        global commits_left
        write_metadata(*arguments, **keywords)
        commits_left -= 1
        if commits_left == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    SqlCatalog._write_metadata = staticmethod(write_and_maybe_die)
    folder = os.environ["LAKEHOUSE_HOME"]
    store = Store(
        "lake", {"type": "sql", "uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}/warehouse"}
    )
    runner = Runner(Context(store, SparkSession.builder.getOrCreate), with_upstream([clean]))
    runner.catch_up()
    runner.failures.raise_any()
