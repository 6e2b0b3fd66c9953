"""What Dagster costs under `lakehouse dev` while nothing lands, and how soon a sensor then starts a run."""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import dagster as dg

from benchmarks.sides.running import Running
from lakehouse.cli.processes import free_port
from lakehouse.demo.traffic import Traffic
from lakehouse.home import VARIABLE, home, landing
from tests.support.command import LAKEHOUSE, lakehouse

_SECONDS_TO_SETTLE = 20


def runs() -> list[dg.RunRecord]:
    """The newest first."""
    if not (home() / "dagster" / "history" / "runs.db").exists():
        return []
    with dg.DagsterInstance.from_config(str(home() / "dagster")) as instance:
        return list(instance.get_run_records())


def wait_for_rest(dev: Running) -> None:
    dev.wait_until(lambda: bool(found := runs()) and all(run.dagster_run.is_finished for run in found), every=3)


def seconds_to_start(dev: Running, traffic: Traffic) -> float:
    """From the landing of a file until its run has started."""
    time.sleep(random.uniform(0, 5))  # so that it lands at any moment between two ticks
    known, landed = len(runs()), time.time()
    traffic.land_until(landed, rate=1)
    dev.wait_until(lambda: len(found := runs()) > known and bool(found[-known - 1].start_time), every=3)
    started = runs()[-known - 1].start_time
    wait_for_rest(dev)
    return started - landed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120, help="How long to watch Dagster at rest.")
    parser.add_argument("--starts", type=int, default=5)
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ[VARIABLE] = str(Path(folder) / "home")
        lakehouse("init", "project", cwd=folder, program=LAKEHOUSE)
        os.chdir(Path(folder) / "project")
        (sensors := Path("sensors/__init__.py")).write_text(sensors.read_text().replace('linger="10m"', 'linger="1s"'))
        (traffic := Traffic(landing(), 1, time.time() - 60)).land_titles()
        with Running("dev", [sys.executable, "-m", "lakehouse", "dev", "--port", str(free_port())]) as dev:
            wait_for_rest(dev)
            time.sleep(_SECONDS_TO_SETTLE)
            wait_for_rest(dev)
            known, before = len(runs()), dev.cpu_seconds("dagster")
            time.sleep(settings.seconds)
            cores = (dev.cpu_seconds("dagster") - before) / settings.seconds
            if len(runs()) != known:
                raise SystemExit("A run has started although nothing landed.")
            starts = [round(seconds_to_start(dev, traffic), 1) for _ in range(settings.starts)]
    print(json.dumps({"dagster_cores": round(cores, 3), "seconds_to_start": starts}))


if __name__ == "__main__":
    main()
