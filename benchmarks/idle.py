"""What 500 idle tables cost: the CPU and memory of `run --follow`, and the time of `status` and `plan`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import lakehouse as lh
from benchmarks.sides.running import Running
from lakehouse.execution.context import Context
from lakehouse.home import VARIABLE
from tests.support import chains
from tests.support.wide import built_chains

_SECONDS_TO_SETTLE = 60


def command(*words: str) -> list[str]:
    return [sys.executable, "-m", "lakehouse", *words, "--module", chains.__file__]


def time_of(name: str) -> float:
    started = time.monotonic()
    subprocess.run(command(name), check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - started


def measure_run(seconds: int) -> dict[str, float]:
    with Running("idle", command("run", "--follow")) as run:
        time.sleep(_SECONDS_TO_SETTLE)
        cores = run.cores_over(seconds)
        if run.process.poll() is not None:
            raise SystemExit(f"The run has stopped.\n{run.log.read_text()[-6000:]}")
        resident = sum(process.memory_info().rss for process in run.processes())
    return {"percent_of_a_core": round(100 * cores, 1), "resident_mb": round(resident / 1e6)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", type=int, default=100, help="Each has five tables.")
    parser.add_argument("--seconds", type=int, default=120, help="How long to watch the idle run.")
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {VARIABLE: folder, "CHAINS": str(settings.chains)}
        tables = built_chains(Context(lh.Lake()._store(), None), settings.chains)
        result = {"tables": len(tables), **measure_run(settings.seconds)}
        for name in ("status", "plan"):
            result[f"{name}_seconds"] = round(statistics.median(time_of(name) for _ in range(3)), 1)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
