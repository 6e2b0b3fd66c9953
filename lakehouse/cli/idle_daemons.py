"""Ends the Python daemons that Spark no longer uses.

Spark starts one of 50 MB for each Connect session that runs Python, so for each run, and never ends it.
"""

import time
from contextlib import suppress

import psutil

_SECONDS_IDLE = 600


class IdleDaemons:
    def __init__(self, spark: psutil.Process) -> None:
        self._spark = spark
        self._idle_since: dict[psutil.Process, float] = {}

    def end(self) -> None:
        """Ends those that have long been without a worker. If their session is still open, Spark starts another."""
        now, idle = time.monotonic(), []
        with suppress(psutil.NoSuchProcess):  # Spark has just ended.
            idle = list(filter(_is_idle_daemon, self._spark.children()))
        self._idle_since = {daemon: self._idle_since.get(daemon, now) for daemon in idle}
        for daemon, since in self._idle_since.items():
            if now - since >= _SECONDS_IDLE:
                with suppress(psutil.NoSuchProcess):
                    daemon.terminate()


def _is_idle_daemon(process: psutil.Process) -> bool:
    with suppress(psutil.Error):  # Spark's script may have left a zombie.
        return "pyspark.daemon" in process.cmdline() and not process.children()
    return False
