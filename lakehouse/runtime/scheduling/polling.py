"""When a run next looks for new data."""

import time
from collections import deque

# Polling may use at most this share of one core. With many or large folders, polls come less often.
_SHARE_OF_A_CORE = 0.03
# Tables whose rests end together share a poll, so that their readers move once for all of them.
_SECONDS_TOGETHER = 0.05


class Polling:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._next = seconds, time.monotonic() + seconds
        self._costs, self._soonest = deque([0.0], maxlen=3), 0.0
        self._cost, self._own_cpu, self._was_idle = 0.0, time.thread_time(), False

    @property
    def seconds_left(self) -> float:
        return self._next - time.monotonic()

    def found_nothing(self, cpu_seconds: float) -> None:
        self._cost += cpu_seconds

    def found_work(self) -> None:
        self._was_idle = False

    def begin(self) -> None:
        """Schedules the next poll by the lowest recent CPU cost, since a table's first poll also fills caches."""
        own_cpu = time.thread_time()
        self._costs.append(self._cost + (own_cpu - self._own_cpu) * self._was_idle)
        self._cost, self._own_cpu, self._was_idle = 0.0, own_cpu, True
        self._soonest = (now := time.monotonic()) + min(self._costs) / _SHARE_OF_A_CORE
        self._next = max(now + self._seconds, self._soonest)

    def come_at(self, moment: float) -> None:
        """Brings the next poll forward to the end of a table's rest, as far as its cost allows."""
        self._next = min(self._next, max(moment + _SECONDS_TOGETHER, self._soonest))
