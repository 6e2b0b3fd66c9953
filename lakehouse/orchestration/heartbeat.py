"""How runs and sensors keep track of each other, by run tags: a dead run must not hold up the next, nor an old one."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

import dagster as dg

from lakehouse.logs import logged

CODE = "lakehouse/code"
_HEARTBEAT, _STOP = "lakehouse/heartbeat", "lakehouse/stop"
_RESTING = "none"

_SECONDS_BETWEEN_BEATS = 5
_SECONDS_OF_SILENCE = 60
_SECONDS_TO_START = 300

_LAUNCHED = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
UNFINISHED = [dg.DagsterRunStatus.QUEUED, *_LAUNCHED]


@contextmanager
def beating(instance: dg.DagsterInstance, run_id: str) -> Iterator[Event]:
    """Gives an event that is set when the run should end: newer code is deployed, or Dagster has given it up."""
    should_end, ended = Event(), Event()

    def beat() -> None:
        while not ended.wait(_SECONDS_BETWEEN_BEATS):
            with logged("The run's heartbeat"):  # Dagster's storage may be back for the next
                run = instance.get_run_by_id(run_id)
                if run is None or run.is_finished or run.tags.get(_STOP) == run_id:
                    should_end.set()
                instance.add_run_tags(run_id, {_HEARTBEAT: f"{time.time():.0f}"})

    thread = Thread(target=beat, daemon=True)
    if not instance.is_ephemeral:  # whose storage belongs to one thread
        instance.add_run_tags(run_id, {_HEARTBEAT: f"{time.time():.0f}"})
        thread.start()
    try:
        yield should_end
    finally:
        ended.set()
        if not instance.is_ephemeral:
            thread.join()
            with logged("Ending the run's heartbeat"):
                instance.add_run_tags(run_id, {_HEARTBEAT: _RESTING})  # steps of other assets may follow


def fail_dead_runs(instance: dg.DagsterInstance, job_names: list[str]) -> None:
    """Any run whose heartbeat has stopped, and those of these jobs that never got one.

    A mistake costs little: such a run ends by itself, and until then its commits are fenced like any other's.
    """
    for record in instance.get_run_records(dg.RunsFilter(statuses=[*_LAUNCHED, dg.DagsterRunStatus.CANCELING])):
        run, silence = record.dagster_run, time.time() - record.update_timestamp.timestamp()
        # A run that is executed again starts with the tags of the first.
        was_beating = run.tags.get(_HEARTBEAT, _RESTING) != _RESTING and record.start_time is not None
        never_began = run.job_name in job_names and silence > _SECONDS_TO_START
        if (was_beating and silence > _SECONDS_OF_SILENCE) or never_began:
            instance.report_run_failed(run, f"The run has given no sign of life for {silence:.0f} s.")


def stop_if_outdated(instance: dg.DagsterInstance, run: dg.DagsterRun, code: str) -> None:
    """The tag is that of the code server which launched the run, so its successor will have this `code`."""
    if run.tags.get(CODE, code) != code and run.tags.get(_STOP) != run.run_id:
        instance.add_run_tags(run.run_id, {_STOP: run.run_id})
