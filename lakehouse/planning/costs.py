"""Chooses between following a query's changes and computing it whole, by how long each took lately."""

from dataclasses import dataclass, replace

# Until the whole has been timed, it is taken to be this quick, so that it is tried only where it has a chance.
_BYTES_A_SECOND = 200 * 2**20
_WHOLE_IN_A_ROW = 20
_LEAST_PATIENCE, _TIMES_THE_WHOLE = 20, 10
_SECONDS_OF_A_FAILURE = 86_400.0


@dataclass(frozen=True)
class Costs:
    """The seconds of the last two batches of each way. It is part of the record, so a new process knows them."""

    followed: tuple[float, ...] = ()
    whole: tuple[float, ...] = ()
    whole_in_a_row: int = 0
    groups_measured_at: int = 0
    """The bytes of input when it last measured whether its subqueries' groups are large enough to store."""

    def must_measure_groups(self, input_bytes: int) -> bool:
        return input_bytes > 2 * self.groups_measured_at

    def prefers_whole(self, input_bytes: int) -> bool:
        """One slow batch proves nothing, and the changes may have become smaller since they were last followed."""
        if len(self.followed) < 2 or self.whole_in_a_row >= _WHOLE_IN_A_ROW:
            return False
        return self._of_whole(input_bytes) < min(self.followed)

    def patience(self, input_bytes: int) -> float:
        """The seconds after which to give up following the changes."""
        return _LEAST_PATIENCE + _TIMES_THE_WHOLE * self._of_whole(input_bytes)

    def after_following(self, seconds: float) -> "Costs":
        return replace(self, followed=(*self.followed[-1:], round(seconds, 2)), whole_in_a_row=0)

    def after_failing(self) -> "Costs":
        return self.after_following(_SECONDS_OF_A_FAILURE)

    def after_giving_up(self) -> "Costs":
        return self.after_failing().after_failing()

    def after_whole(self, seconds: float) -> "Costs":
        return replace(self, whole=(*self.whole[-1:], round(seconds, 2)), whole_in_a_row=self.whole_in_a_row + 1)

    def _of_whole(self, input_bytes: int) -> float:
        return min(self.whole, default=input_bytes / _BYTES_A_SECOND)
