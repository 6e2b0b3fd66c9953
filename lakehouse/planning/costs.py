"""Chooses between following a query's changes and computing it whole, by how long each took lately."""

import math
from collections import deque
from dataclasses import dataclass, field

# Until the whole has been timed, it is taken to be this quick, so that it is tried only where it has a chance.
_BYTES_A_SECOND = 200 * 2**20
_WHOLE_IN_A_ROW = 20
_LEAST_PATIENCE, _TIMES_THE_WHOLE = 20, 10


@dataclass
class Costs:
    """Both ways give the same rows, so losing these figures costs only time."""

    _followed: deque[float] = field(default_factory=lambda: deque(maxlen=2))
    _whole: deque[float] = field(default_factory=lambda: deque(maxlen=2))
    _in_a_row: int = 0

    def prefers_whole(self, input_bytes: int) -> bool:
        """One slow batch proves nothing, and the changes may have become smaller since they were last followed."""
        if len(self._followed) < 2 or self._in_a_row >= _WHOLE_IN_A_ROW:
            return False
        return self._of_whole(input_bytes) < min(self._followed)

    def patience(self, input_bytes: int) -> float:
        """The seconds after which to give up following the changes."""
        return _LEAST_PATIENCE + _TIMES_THE_WHOLE * self._of_whole(input_bytes)

    def note_given_up(self) -> None:
        self._followed.extend([math.inf] * 2)
        self._in_a_row = 0

    def _of_whole(self, input_bytes: int) -> float:
        return min(self._whole, default=input_bytes / _BYTES_A_SECOND)

    def note(self, seconds: float, *, was_whole: bool) -> None:
        (self._whole if was_whole else self._followed).append(seconds)
        self._in_a_row = self._in_a_row + 1 if was_whole else 0
