"""Whole commands against a REST catalog behind `Gate`, with its warehouse in MinIO."""

import json
import os
import random
import time
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import datetime

import pytest
from pyiceberg.exceptions import NoSuchTableError

import lakehouse as lh
from lakehouse.cli.processes import Child
from tests.services.gate import CLIENT_SECRET, Gate
from tests.services.servers import S3_SECRET, Minio, RestCatalog
from tests.support.command import LAKEHOUSE, lakehouse
from tests.support.demo import eventually
from tests.support.lake import Lake, at, row

PROJECT = """
import lakehouse as lh

raw = lh.source("raw.events", lh.Files({folder!r}), schema="id string, key string, t timestamp", event_time="t")
totals = lh.query("raw.totals", "SELECT key, count(*) AS n FROM raw GROUP BY key", inputs={{"raw": raw}})
defs = lh.definitions([totals], start="2026-03-01")
"""


@pytest.fixture(scope="module")
def minio():
    with Minio() as server:
        yield server


@pytest.fixture
def gate(minio, tmp_path):
    with RestCatalog(minio, "s3://lake/gated") as catalog, Gate(catalog, minio) as gate:
        gate.client = gate.direct()
        gate.client.create_namespace("raw")
        (tmp_path / ".pyiceberg.yaml").write_text(gate.yaml())
        (tmp_path / "definitions.py").write_text(PROJECT.format(folder="events"))
        yield gate


@pytest.mark.long
def test_a_run_logs_in_outlives_its_tokens_and_ends_with_exact_rows_through_faults(gate, minio, home, tmp_path):
    said, rng, lake = [], random.Random(1), Lake(home, None, lh.Lake(name="unused"))

    def command(*arguments, code=0, **env):
        done = lakehouse(*arguments, cwd=tmp_path, code=code, env=os.environ | env, program=LAKEHOUSE)
        said.append(done.stdout + done.stderr)
        return done.stdout

    lake.land("events", [row("0", at(0), "a")])
    assert "FAILED" not in (report := command("doctor"))
    assert "skipped" not in report
    assert (gate.client.list_tables("raw"), minio.contents("lake/gated")) == ([], {})
    wrong = command("doctor", code=1, PYICEBERG_CATALOG__LAKE__AUTH__OAUTH2__CLIENT_SECRET=f"not-{CLIENT_SECRET}")
    assert "FAILED  The project loads, and PyIceberg opens the catalog" in wrong

    gate.fail_some(rng, of_reads=0.03, of_changes=0.2)
    keys = Counter("a")
    with ExitStack() as stack:
        run = Child("run", [LAKEHOUSE, "run", "--follow"], home / "logs/run.log", dict(os.environ), tmp_path)
        stack.callback(run.stop, 10)
        while min(gate.seen[client, "token"] for client in ("java", "python")) < 6 or gate.seen.total() < 40:
            run.require_alive()
            keys[key := rng.choice("abc")] += 1
            lake.land("events", [row(str(keys.total()), at(1), key)])
            time.sleep(3)
        gate.calm()

        def has_all():
            with suppress(NoSuchTableError):
                return {
                    r["key"]: r["n"] for r in gate.client.load_table("raw.totals").scan().to_arrow().to_pylist()
                } == keys

        eventually(has_all, seconds=240)
    assert len(gate.client.load_table("raw.events").scan().to_arrow()) == keys.total()
    assert {client for client, fault in gate.seen if fault != "token"} == {"java", "python"}
    said += [path.read_text() for path in (home / "logs").iterdir()]
    assert not [secret for secret in (CLIENT_SECRET, S3_SECRET, *gate.tokens) if secret in "".join(said)]


def test_files_on_minio_reach_a_local_warehouse_with_credentials_from_the_environment(minio, tmp_path):
    (tmp_path / "definitions.py").write_text(PROJECT.format(folder="s3://lake/inbox"))
    for number in range(3):
        minio.put(
            f"lake/inbox/{number}.jsonl", json.dumps(row(str(number), at(0)), default=datetime.isoformat).encode()
        )
    env = os.environ | {"AWS_ACCESS_KEY_ID": "lake", "AWS_SECRET_ACCESS_KEY": S3_SECRET}
    env |= {
        f"PYICEBERG_CATALOG__LAKE__S3__{name}": minio.properties[f"s3.{name.lower()}"]
        for name in ("ENDPOINT", "REGION")
    }
    lakehouse("run", cwd=tmp_path, env=env, program=LAKEHOUSE)
    assert lh.Lake().get("raw.totals", key="k") == [{"key": "k", "n": 3}]
