"""Ends the children of a `lakehouse dev` that was killed before it could stop them."""

from contextlib import suppress

import psutil

from lakehouse.cli.processes import Child, is_alive, kill_each
from lakehouse.cli.terminal import talk
from lakehouse.home import home
from lakehouse.logs import logged


def noted(child: Child) -> Child:
    with logged(f"Noting the process of {child.name}"):  # the disk may be full
        ours, its = psutil.Process(), psutil.Process(child.process.pid)
        child.log.with_suffix(".process").write_text(f"{_identity(ours)} {_identity(its)}")
    return child


def end_leftovers() -> None:
    for note in (home() / "logs").glob("*.process"):
        parent, _, child = note.read_text().partition(" ")
        # The parent still runs if this home is a copy of one that is in use.
        if not _running(parent) and (leftover := _running(child)):
            talk.print(f"Ending process {leftover.pid} ({note.stem}), which an earlier lakehouse dev left running.")
            _kill_with_descendants(leftover)


def _identity(process: psutil.Process) -> str:
    """With its start, since ids are used again."""
    return f"{process.pid}@{process.create_time()}"


def _running(identity: str) -> psutil.Process | None:
    with suppress(psutil.Error, ValueError):
        process = psutil.Process(int(identity.partition("@")[0]))
        if _identity(process) == identity and is_alive(process):
            return process
    return None


def _kill_with_descendants(process: psutil.Process) -> None:
    family = [process]
    with suppress(psutil.NoSuchProcess):
        family += process.children(recursive=True)
    kill_each(family)
    psutil.wait_procs(family, timeout=5)
