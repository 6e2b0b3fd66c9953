"""Runs any dbt project on its own seeds, through rounds of random changes to them, and compares it with dbt's tables.

Give the project's folder, after `dbt deps`. It is copied, and only the copy's seeds are changed.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pyspark.sql import SparkSession

import lakehouse as lh
from lakehouse.cli.processes import is_listening
from lakehouse.cli.spark_server import SparkServer
from lakehouse.home import VARIABLE
from lakehouse.spark.setup.settings import local_settings, prepare_local_spark, remote_environment
from tests.support.dbt_builds import ChangingSeeds, built_by_dbt, difference, run_dbt

DEFINITIONS = 'import lakehouse as lh\ndefs = lh.definitions(lh.dbt("project", schema={!r}), start="2026-01-01")\n'


def lakehouse(folder: Path, *arguments: str) -> str:
    command = [sys.executable, "-m", "lakehouse", *arguments]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=False).stdout


def compare(folder: Path, spark: SparkSession, schema: str, now: datetime) -> dict[str, object]:
    started, clock = time.monotonic(), f"--now={now.isoformat()}"
    entries = [json.loads(line) for line in lakehouse(folder, "dbt", "compile", "--json", clock).splitlines()]
    lakehouse(folder, "run", clock)
    seconds, started = time.monotonic() - started, time.monotonic()
    # As `dbt build` would, but that a source may be a seed, and that a failed test holds nothing back.
    steps = (["seed", "--full-refresh"], ["run", "--full-refresh"], ["test"])
    results = [result for step in steps for result in run_dbt(spark, folder / "project", schema, *step, now=now)]
    dbts_seconds, kept = time.monotonic() - started, {entry["table"]: entry["kept"] for entry in entries}
    differences = {}
    for name in (stored := [name for name in built_by_dbt(results) if kept.get(name) != "view"]):
        is_there = lh.Lake().catalog().table_exists(name)
        differences[name] = difference(spark.table(f"lake.{name}"), spark.table(name)) if is_there else "missing"
    tests = [result for result in results if result.status in ("pass", "warn", "fail")]
    for result in tests:
        name = f"{result.node.schema}.{result.node.alias}"
        has_failed = not lh.Lake().catalog().table_exists(name) or not spark.table(f"lake.{name}").isEmpty()
        differences[name] = None if has_failed == (result.status != "pass") else f"not {result.status}"
    return {
        "models": Counter(entry["kept"] for entry in entries if entry["kind"] in ("table", "view")),
        "dbt_cannot_run": sum(r.status != "success" for r in results if r.node.resource_type == "model"),
        "compared": {"tables": len(stored), "tests": len(tests)},
        "different": {name: cause for name, cause in differences.items() if cause},
        "seconds": {"lakehouse": round(seconds), "dbt": round(dbts_seconds)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--schema", default="analytics", help="The one in which its sources expect the seeds.")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="A new folder to work in, which stays.")
    settings = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (settings.keep or Path(scratch)).resolve()
        shutil.copytree(settings.folder, folder / "project", ignore=shutil.ignore_patterns(".*", "dbt_packages"))
        if (packages := settings.folder.resolve() / "dbt_packages").exists():
            (folder / "project" / packages.name).symlink_to(packages)
        (folder / "definitions.py").write_text(DEFINITIONS.format(settings.schema))
        os.environ[VARIABLE] = str(folder / "home")
        prepare_local_spark(config := local_settings())
        server = SparkServer(config, folder / "spark.log")
        try:
            while not is_listening(server.port):
                server.require_alive()
                time.sleep(0.5)
            os.environ |= remote_environment(address := f"sc://127.0.0.1:{server.port}")
            spark = lh.Lake().attach(SparkSession.builder.remote(address).create())
            spark.catalog.setCurrentCatalog("spark_catalog")
            seeds = ChangingSeeds(sorted((folder / "project").rglob("*.csv")), random.Random(settings.seed))
            first, is_same = datetime.now(UTC).replace(microsecond=0), True
            for number in range(settings.rounds + 1):
                result = compare(folder, spark, settings.schema, first + number * timedelta(hours=5))
                print(json.dumps({"round": number, **result}), flush=True)
                is_same = is_same and not result["different"]
                seeds.change()
            spark.stop()  # Without its server, a session would keep this process from ending.
        finally:
            server.stop(5)
    sys.exit(0 if is_same else "Some differ from dbt's. Where a model leaves ties open, that may be right.")


if __name__ == "__main__":
    main()
