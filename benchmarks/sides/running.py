"""A side that runs by itself, in processes of its own."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from lakehouse.cli.processes import Child
from lakehouse.home import home


class Running(Child):
    def __init__(self, name: str, command: Sequence[str], **variables: str) -> None:
        super().__init__(name, command, home() / "logs" / f"side-{name}.log", os.environ | variables)

    def processes(self) -> list[psutil.Process]:
        first = psutil.Process(self.process.pid)
        return [first, *first.children(recursive=True)]

    def cpu_seconds(self, module: str = "") -> float:
        """Of all its processes, those that have ended too. With `module`, only of those that Python runs from it."""
        total = 0.0
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                if not module or f" -m {module}" in " ".join(process.cmdline()):
                    total += times.user + times.system + times.children_user + times.children_system
        return total

    def cores_over(self, seconds: float) -> float:
        """Waits that long, and gives how many cores it kept busy meanwhile."""
        before = self.cpu_seconds()
        time.sleep(seconds)
        return (self.cpu_seconds() - before) / seconds

    def wait_until(self, condition: Callable[[], bool], patience: float = 1200, every: float = 0.5) -> None:
        deadline = time.monotonic() + patience
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{self.name} has stopped, or does not catch up.\n{_without_stacks(self.log)}")
            time.sleep(every)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(20)


def _without_stacks(log: Path) -> str:
    return "\n".join(line for line in log.read_text().splitlines() if not line.startswith("\tat "))[-6000:]
