from threading import Thread

from lakehouse.execution.workers import Workers


def test_a_wait_whose_time_is_up_as_it_begins_returns():
    """The scheduler waits for whatever is left until its next poll, and looks whether to end only between waits."""
    waiting = Thread(target=lambda: [Workers().wait(1e-6) for _ in range(10_000)], daemon=True)
    waiting.start()
    waiting.join(30)
    assert not waiting.is_alive()
