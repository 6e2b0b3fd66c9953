"""Stopping a command with Ctrl-C or a signal."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SECONDS_TO_CLEAN_UP, _SECONDS_FOR_EXIT_HOOKS = 180, 5

_received: list[signal.Signals] = []


def interrupt_on_stop_signals(*, is_usual_end: bool = False) -> None:
    """Ctrl-C, a supervisor's SIGTERM and a closed terminal all raise `KeyboardInterrupt`, once."""
    stopping = threading.Event()

    def interrupt(number: int, _: object) -> None:
        for stop in _STOP_SIGNALS:  # a second Ctrl-C must not cut the clean-up short
            signal.signal(stop, signal.SIG_IGN)
        _received.append(signal.Signals(number))
        logging.getLogger().disabled = True  # Py4J logs the stack of a call that is interrupted there.
        stopping.set()
        raise KeyboardInterrupt

    threading.Thread(target=_end_at_last, args=(stopping, is_usual_end), daemon=True).start()
    for stop in _STOP_SIGNALS:
        if stop != signal.SIGHUP or signal.getsignal(stop) != signal.SIG_IGN:  # as nohup asks
            signal.signal(stop, interrupt)


def stopped_by() -> str | None:
    """The name of the signal that is stopping the command, if one is."""
    return _received[0].name if _received else None


def _end_at_last(stopping: threading.Event, is_usual_end: bool) -> None:
    """Forces the exit if clean-up hangs. An interrupt in gRPC can leave a lock held that blocks every Spark call."""
    stopping.wait()
    (main := threading.main_thread()).join(_SECONDS_TO_CLEAN_UP)
    time.sleep(_SECONDS_FOR_EXIT_HOOKS)
    os._exit(0 if is_usual_end and not main.is_alive() else 1)


@contextmanager
def keeping_our_handler() -> Iterator[None]:
    """PySpark takes Ctrl-C over as it starts, with a handler that breaks the call to Java which it interrupts."""
    ours = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread() and not _received:
            signal.signal(signal.SIGINT, ours)
