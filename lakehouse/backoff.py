"""The pause before another try, for loops that have other work to do meanwhile."""

from tenacity import RetryCallState, Retrying, wait_exponential


def backoff(failures: int, first: float, longest: float) -> float:
    """The seconds to wait after this many failures in a row: `first`, doubled each time, up to `longest`."""
    state = RetryCallState(Retrying(), fn=None, args=(), kwargs={})
    state.attempt_number = failures
    return wait_exponential(multiplier=first, max=longest)(state)
