"""Child processes that end, with all their descendants, when we do."""

import signal
import socket
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from lakehouse.errors import LakehouseError
from lakehouse.logs import logged

LOOPBACK = "127.0.0.1"


class Child:
    """A child process in its own session, so that Ctrl-C reaches only us and we stop the children in order."""

    def __init__(
        self, name: str, command: Sequence[str], log: Path, env: Mapping[str, str], cwd: Path | None = None
    ) -> None:
        self.name, self.log = name, log
        log.parent.mkdir(parents=True, exist_ok=True)
        if log.exists():  # it may tell why the last one died
            log.replace(log.with_suffix(".previous.log"))
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=env, cwd=cwd, start_new_session=True
            )
        self._family = {psutil.Process(self.process.pid)}

    def require_alive(self) -> None:
        self._note_descendants()
        if self.process.poll() is not None:
            raise LakehouseError(
                f"{self.name} has stopped (exit code {self.process.returncode}). Its log is {self.log}."
            )

    def stop(self, grace_seconds: float) -> None:
        self._note_descendants()
        self.process.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):  # it is killed below
            self.process.wait(grace_seconds)
        self._note_descendants()
        kill_each(self._family)
        self.process.wait()
        psutil.wait_procs([process for process in self._family if is_alive(process)], timeout=2)

    def _note_descendants(self) -> None:
        """Records the descendants as they appear, since a process whose parent has died cannot be found later."""
        self._family = set(filter(is_alive, self._family))
        for process in [p for p in self._family if _parent(p) not in self._family]:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                self._family.update(process.children(recursive=True))


def kill_each(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with logged(f"Ending process {process.pid}"), suppress(psutil.NoSuchProcess):
            process.kill()  # psutil checks that the id has not been reused


def _parent(process: psutil.Process) -> psutil.Process | None:
    with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
        return process.parent()
    return None


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        port: int = server.getsockname()[1]
        return port


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
