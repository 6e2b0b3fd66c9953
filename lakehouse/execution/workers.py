"""Runs tasks on threads, and stops those that must end."""

import ctypes
import math
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, Queue, SimpleQueue
from threading import Event, Lock, Thread, Timer, get_ident, local

from lakehouse.errors import Stopped

_SECONDS_TO_NOTICE_A_STOP = 3
_thread = local()


@dataclass(eq=False)
class Task:
    work: Callable[[], None]
    size: int | None = None
    """The bytes that the task reads, if that is known."""

    tag: str = field(default_factory=lambda: uuid.uuid4().hex)
    """A tag on the task's Spark jobs, so that they can be interrupted."""

    uses_spark: bool = False
    error: BaseException | None = None
    cpu_seconds: float = 0.0
    started: float = field(default_factory=time.monotonic)
    stopped: Event = field(default_factory=Event)
    ended: Event = field(default_factory=Event)
    _stopped_at: float = math.inf
    _thread_id: int | None = None
    _lock: Lock = field(default_factory=Lock)

    @property
    def age(self) -> float:
        return time.monotonic() - self.started

    @property
    def ignores_stop(self) -> bool:
        """Whether it has had time to end since it was stopped. A blocked call cannot be interrupted."""
        return time.monotonic() - self._stopped_at > 2 * _SECONDS_TO_NOTICE_A_STOP

    def stop(self) -> None:
        """Stops the task from committing. If its Python code goes on, `Stopped` is soon raised in its thread."""
        self.stopped.set()
        self._stopped_at = min(self._stopped_at, time.monotonic())
        timer = Timer(_SECONDS_TO_NOTICE_A_STOP, self._interrupt)
        timer.daemon = True
        timer.start()

    def _interrupt(self) -> None:
        with self._lock:
            if self._thread_id is not None:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread_id), ctypes.py_object(Stopped))

    def _run(self, thread_id: int | None) -> None:
        _thread.task, self._thread_id, before = self, thread_id, time.thread_time()
        try:
            self.work()
        except BaseException as error:  # the caller that started the task handles it
            self.error = error
        finally:
            with self._lock:
                _thread.task = self._thread_id = None
            self.cpu_seconds = time.thread_time() - before


def current_task() -> Task | None:
    task: Task | None = getattr(_thread, "task", None)
    return task


def require_not_stopped() -> None:
    if (task := current_task()) and task.stopped.is_set():
        raise Stopped


class Workers:
    """Runs each task on its own thread. These are daemons, since a pool's hung thread would block the exit."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Task | None]] = []
        # A `SimpleQueue` of Python 3.11 may wait for ever, if its timeout passes while the thread is not running.
        self._ended: Queue[Task] = Queue()
        self._is_closed = False

    def start(self, task: Task) -> None:
        if self._idle:
            self._idle.pop().put(task)
        else:
            Thread(target=self._serve, args=(task,), name="lakehouse-step", daemon=True).start()

    def wait(self, seconds: float) -> list[Task]:
        """Waits up to `seconds` for a task to end, and returns all that have ended."""
        ended = []
        with suppress(Empty):
            ended.append(self._ended.get(timeout=max(0, seconds)))
            while True:
                ended.append(self._ended.get_nowait())
        return ended

    def close(self) -> None:
        self._is_closed = True
        while self._idle:
            self._idle.pop().put(None)

    def _serve(self, task: Task | None) -> None:
        inbox: SimpleQueue[Task | None] = SimpleQueue()
        while task:
            with suppress(Stopped):  # the stop came just as the task ended
                task._run(get_ident())
            if is_reused := not (task.stopped.is_set() or self._is_closed):
                self._idle.append(inbox)
            task.ended.set()
            self._ended.put(task)
            task = None  # an idle thread must not keep the task's view
            task = inbox.get() if is_reused else None
