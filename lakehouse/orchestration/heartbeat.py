"""Run tags by which runs and sensors track each other, so that no dead or outdated run holds up the next."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Event, Thread

import dagster as dg

from lakehouse.logs import logged
from lakehouse.orchestration import unlisted
from lakehouse.runtime.pipeline import Pipeline

CODE, SENSOR = "lakehouse/code", "dagster/sensor_name"
_HEARTBEAT, _STOP = "lakehouse/heartbeat", "lakehouse/stop"
_NO_HEARTBEAT = "none"

_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_BETWEEN_BEATS = 5
_SECONDS_OF_SILENCE = 60

_LAUNCHED = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
UNFINISHED = [dg.DagsterRunStatus.QUEUED, *_LAUNCHED]


@contextmanager
def heartbeat(instance: dg.DagsterInstance, run_id: str, sensors: Collection[str]) -> Iterator[Event]:
    """Gives an event that is set when the run should end.

    That is when newer code is deployed, Dagster has given the run up, or the `sensors` that started it are all off.
    """
    should_end, ended = Event(), Event()
    if unlisted.is_ephemeral(instance):  # its storage belongs to one thread
        yield should_end
        return

    def look() -> None:
        run = instance.get_run_by_id(run_id)
        if run is None or run.is_finished or run.tags.get(_STOP) == run_id:
            should_end.set()
        elif not should_end.is_set() and are_off(instance, run, sensors):
            should_end.set()
            unlisted.say_in_run(instance, run, "The sensors are off, so this run ends after the batches under way.")

    def beat() -> float:
        unlisted.tag_run(instance, run_id, {_HEARTBEAT: f"{time.time():.0f}"})
        return time.monotonic()

    def keep_going(last_beat: float) -> None:
        while not ended.wait(min(_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_BEATS)):
            with logged("Asking Dagster whether the run should end"):  # its storage may be back for the next try
                look()
            with logged("The run's heartbeat"):
                if time.monotonic() - last_beat >= _SECONDS_BETWEEN_BEATS:
                    last_beat = beat()

    look()
    thread = Thread(target=keep_going, args=(beat(),), daemon=True)
    thread.start()
    try:
        yield should_end
    finally:
        ended.set()
        thread.join()
        with logged("Ending the run's heartbeat"):
            unlisted.tag_run(instance, run_id, {_HEARTBEAT: _NO_HEARTBEAT})  # steps of other assets may follow


def are_off(instance: dg.DagsterInstance, run: dg.DagsterRun, sensors: Collection[str]) -> bool:
    """Whether the sensors that started this run are all off. False if a person launched or re-executed it."""
    is_manual = run.parent_run_id is not None and "dagster/retry_number" not in run.tags
    return not is_manual and run.tags.get(SENSOR) in sensors and unlisted.are_all_off(instance, run, sensors)


def sensor_name(pipeline: Pipeline, role: str) -> str:
    return f"{pipeline.name}_{role}_sensor"


def sensor_names(pipeline: Pipeline) -> list[str]:
    return [sensor_name(pipeline, role) for role in ("landing", "snapshot")]


def is_from(run: dg.DagsterRun, location: str | None) -> bool:
    """Whether the run may be of this code location. Another may have jobs of the same names."""
    return location is None or unlisted.location_of(run) in (None, location)


def fail_dead_runs(
    instance: dg.DagsterInstance, job_names: list[str], location: str | None, start_timeout: timedelta
) -> None:
    """Fails any run whose heartbeat has stopped, and the runs of these jobs that never had one.

    A mistake costs little: such a run ends by itself, and until then its commits are fenced like any other's.
    The times come from tags and events, since a database that is not on UTC shifts those of a run's own row.
    """
    for record in instance.get_run_records(dg.RunsFilter(statuses=[*_LAUNCHED, dg.DagsterRunStatus.CANCELING])):
        run, beat = record.dagster_run, record.dagster_run.tags.get(_HEARTBEAT, _NO_HEARTBEAT)
        # A run that is executed again starts with the tags of the first.
        if beat != _NO_HEARTBEAT and record.start_time is not None:
            last, patience = max(float(beat), record.start_time), _SECONDS_OF_SILENCE
        elif run.job_name in job_names and is_from(run, location):
            last = unlisted.time_of_last_event(instance, run.run_id) or record.update_timestamp.timestamp()
            patience = round(start_timeout.total_seconds())
        else:
            continue
        if (silence := time.time() - last) > patience:
            unlisted.fail_run(instance, run, f"The run has given no sign of life for {silence:.0f} s.")


def stop_if_outdated(instance: dg.DagsterInstance, run: dg.DagsterRun, code: str) -> None:
    """Asks a run that was launched with other code to end, so that the next run starts with this `code`."""
    if run.tags.get(CODE, code) != code and run.tags.get(_STOP) != run.run_id:
        unlisted.tag_run(instance, run.run_id, {_STOP: run.run_id})
