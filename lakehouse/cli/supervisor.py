"""Keeps a child process running."""

import time
from collections.abc import Callable
from contextlib import suppress

from lakehouse.backoff import backoff
from lakehouse.cli.processes import Child
from lakehouse.cli.terminal import talk
from lakehouse.errors import LakehouseError

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_SECONDS_TO_PROVE = 30


class Supervised:
    """Restarts a child process when it dies, with exponential backoff if it keeps dying soon after its start."""

    def __init__(self, start: Callable[[], Child], fault: Callable[[], str | None] = lambda: None) -> None:
        """`fault` tells why a child that still runs is of no more use."""
        self._start, self._fault = start, fault
        self.child = start()
        self._started = time.monotonic()
        self._restart_at: float | None = None
        self._deaths = 1

    def keep_running(self) -> None:
        if self._restart_at is None:
            try:
                self.child.require_alive()
                if fault := self._fault():
                    raise LakehouseError(fault)
            except LakehouseError as error:
                self.child.stop(2)
                self._plan_restart(error)
        elif time.monotonic() >= self._restart_at:
            self._started = time.monotonic()
            try:
                self.child, self._restart_at = self._start(), None
            except Exception as error:  # the disk may be full, or Dagster's database down
                self._plan_restart(error)

    def stop(self) -> None:
        self.child.stop(5)

    def _plan_restart(self, error: Exception) -> None:
        has_lasted = time.monotonic() - self._started > _SECONDS_TO_PROVE
        self._deaths = 1 if has_lasted else self._deaths + 1
        pause = backoff(self._deaths, _FIRST_PAUSE, _LONGEST_PAUSE)
        self._restart_at = time.monotonic() + pause
        with suppress(OSError):  # the terminal may be gone
            cause = str(error).partition("\n")[0]
            talk.print(f"{cause} Starting {self.child.name} again in {pause:.0f} s.", style="yellow")
