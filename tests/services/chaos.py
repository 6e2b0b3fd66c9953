"""The take-rate pipeline under `lakehouse dev`, with live traffic and backfills, through bursts of faults.

Nobody helps it. After each burst it must count a new impression, and in the end equal a batch result.
The seed fixes the faults, their order and the pauses; what they hit depends on the machine's timing.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Event

from pyiceberg.exceptions import NoSuchTableError

import lakehouse as lh
from lakehouse.demo.traffic import Traffic
from tests.services.faults import Faults
from tests.services.gate import CLIENT_SECRET, Gate
from tests.services.servers import FIRST_COMPILER, S3_SECRET, Minio, Postgres, RestCatalog
from tests.support.command import LAKEHOUSE, lakehouse
from tests.support.demo import eventually, running
from tests.support.lake import Lake
from tests.support.take_rate import differences, expected_rows

SHARES = {
    "kill_run": 32,
    "catalog_outage": 16,
    "full_disk": 16,
    "duplicate_run": 16,
    "kill_spark": 8,
    "kill_daemon": 7,
    "delete_dagster_storage": 5,
}
_IN_NAMESPACE = "CHAOS_HAS_OWN_MOUNTS"
_HOURS_OF_HISTORY = 8


def plan(rng, count):
    """Bursts of one to seven faults, with every kind among them."""
    kinds = [*SHARES, *rng.choices(list(SHARES), list(SHARES.values()), k=max(0, count - len(SHARES)))]
    rng.shuffle(kinds)
    while kinds:
        size = rng.randint(1, 7) if count > 2 * len(SHARES) else 4
        yield kinds[:size]
        kinds = kinds[size:]


@contextmanager
def traffic_into(landing, seed):
    start, stop = time.time() - _HOURS_OF_HISTORY * 3600, Event()
    traffic = Traffic(landing, seed, start)
    traffic.land_titles()
    for hours in range(1, _HOURS_OF_HISTORY + 1):
        traffic.land_until(start + hours * 3600, rate=0.5)

    def keep_landing():
        while not stop.wait(2):
            traffic.land_until(time.time(), rate=20)

    with ThreadPoolExecutor() as pool:
        landing_live = pool.submit(keep_landing)
        try:
            yield
        finally:
            stop.set()
        landing_live.result()


def seconds_to_count_an_impression(lake, landing):
    """Of a title of its own, from its landing to `features.take_rate`."""
    title, started = f"probe-{time.time_ns()}", time.monotonic()
    record = {"impression_id": title, "profile_id": "p", "title_id": title, "event_time": datetime.now(UTC).isoformat()}
    (landing / "impressions" / f"{title}.jsonl").write_text(json.dumps(record) + "\n")

    def is_counted():
        with suppress(NoSuchTableError, FileNotFoundError):
            return lake.iceberg("features.take_rate").scan(f"title_id = '{title}'").count()

    eventually(is_counted, seconds=900)
    return time.monotonic() - started


@contextmanager
def in_postgres(folder, seed):
    """Gives the catalog's server, and the lake as the checks reach it."""
    with Postgres() as server:
        os.environ["PYICEBERG_CATALOG__LAKE__URI"] = server.database("catalog")
        os.environ["PYICEBERG_CATALOG__LAKE__WAREHOUSE"] = f"file://{folder}/home/warehouse"
        yield server, None


@contextmanager
def behind_a_login(folder, seed):
    """A REST catalog that fails some requests all the time. In the end no log may hold a secret."""
    with Minio() as storage, RestCatalog(storage, "s3://lake/tables") as catalog, Gate(catalog, storage) as gate:
        for namespace in ("raw", "cleaned", "features"):
            gate.direct().create_namespace(namespace)
        (folder / ".pyiceberg.yaml").write_text(gate.yaml())
        os.environ |= {"PYICEBERG_HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true"}
        gate.fail_some(random.Random(seed), of_reads=0.005, of_changes=0.03)
        yield gate, lh.Lake(name="direct", properties=storage.properties | {"uri": catalog.uri})
        assert {fault for _, fault in gate.seen} >= {429, 503, 504, "hang"}
        kept = (path for part in ("logs", "dagster") for path in (folder / "home" / part).rglob("*") if path.is_file())
        said = b"".join(path.read_bytes() for path in kept)
        assert not [secret for secret in (CLIENT_SECRET, S3_SECRET, *gate.tokens) if secret.encode() in said]
        print(f"The catalog's faults: {dict(gate.seen)}")


CATALOGS = {"postgres": in_postgres, "login": behind_a_login}


def run(folder, catalog, checked, seed, count):
    project, landing, home, rng = folder / "project", folder / "landing", folder / "home", random.Random(seed)
    os.environ |= {
        "LAKEHOUSE_HOME": str(home),
        "LAKEHOUSE_LANDING": str(landing),
        "TAKE_RATE_START": f"{datetime.fromtimestamp(time.time() - 86_400, UTC):%Y-%m-%d}",
        "SPARK_SUBMIT_OPTS": FIRST_COMPILER,
    }
    lakehouse("init", project.name, cwd=folder, program=LAKEHOUSE)
    resources = project / "resources/__init__.py"
    resources.write_text(resources.read_text().replace('max_drift="6h"', "slice_mb=0.5"))  # several to a backfill
    lake, done, recoveries, during_backfill = Lake(home, None, checked), Counter(), [], 0

    def is_backfilling():
        states = (lake.store.load(name) for name in ("cleaned.impressions", "features.attributions"))
        return any(state and state.progress.history for state in states)

    with running(project, "dev") as dev:
        faults = Faults(dev, catalog, project, home, random.Random(seed))
        with traffic_into(landing, seed):
            seconds_to_count_an_impression(lake, landing)
            for burst in plan(rng, count):
                if not is_backfilling() and faults.start("backfill", "cleaned.impressions", "--all"):
                    eventually(lambda: is_backfilling() or faults.commands[-1].poll() is not None, pause=0.3)
                during_backfill += len(burst) * is_backfilling()
                for kind in burst:
                    time.sleep(rng.uniform(0, 3))
                    eventually(getattr(faults, kind), seconds=900)
                    done[kind] += 1
                recoveries.append(seconds_to_count_an_impression(lake, landing))
                print(f"{done.total():3} {', '.join(burst)}: counting again after {recoveries[-1]:.0f} s", flush=True)

        catalog.calm()

        def has_caught_up():
            with suppress(FileNotFoundError):
                is_cleaned = not any(name.startswith(("raw", "cleaned")) for name in differences(lake, landing))
                return is_cleaned and not is_backfilling()

        eventually(has_caught_up, seconds=900, pause=3)
        lakehouse("run", "--assume-complete", cwd=project, program=LAKEHOUSE)  # decides the last six hours
        lakehouse("verify", cwd=project, program=LAKEHOUSE)
        wrong = differences(lake, landing)
        assert not wrong, wrong
        dev.ctrl_c()
    return {
        "faults": dict(done),
        "faults_during_a_backfill": during_backfill,
        "backfills": sum(command.args[1] == "backfill" for command in faults.commands),
        "impressions": expected_rows(landing)["raw.impressions"].total(),
        "recovery_seconds": {"median": round(statistics.median(recoveries)), "greatest": round(max(recoveries))},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--catalog", choices=CATALOGS, default="postgres")
    given, started = parser.parse_args(), time.monotonic()
    if _IN_NAMESPACE not in os.environ:  # where a small disk can be mounted without privileges, and is seen by no other
        command = ["unshare", "--map-root-user", "--mount", sys.executable, "-m", __spec__.name, *sys.argv[1:]]
        os.execvpe(command[0], command, os.environ | {_IN_NAMESPACE: "1"})
    folder = Path(tempfile.mkdtemp(prefix="lakehouse-chaos-"))
    (folder / "home").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", folder / "home"], check=True)
    try:
        with CATALOGS[given.catalog](folder, given.seed) as (catalog, checked):
            figures = run(folder, catalog, checked, given.seed, given.faults)
    except BaseException:
        shutil.copytree(folder / "home", folder / "home-at-failure")
        print(f"The lake and the logs are kept in {folder}.", file=sys.stderr)
        raise
    subprocess.run(["umount", "--lazy", folder / "home"], check=True)
    shutil.rmtree(folder)
    print(json.dumps({"seed": given.seed, **figures, "minutes": round((time.monotonic() - started) / 60)}))


if __name__ == "__main__":
    main()
