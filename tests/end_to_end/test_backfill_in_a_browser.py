import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import psutil
import pytest

from lakehouse.demo import feed
from tests.support.command import lakehouse
from tests.support.demo import HOURS, edit, eventually, materialize, running


@pytest.mark.long
def test_a_fix_is_backfilled_while_traffic_runs_and_goes_on_after_its_run_is_killed(lake, traffic, tmp_path, page):
    def commits(table):
        snapshots = (s for s in lake.iceberg(table).snapshots() if s.timestamp_ms > launched.timestamp() * 1000)
        return [(s, json.loads(text)) for s in snapshots if (text := s.summary["lakehouse.progress"])]

    def slices(table):
        return [(s, record) for s, record in commits(table) if record["operation"] == "rebuild"]

    def is_settled():
        _, newest = commits("features.take_rate")[-1]
        return "requests" in newest and not any(cause.startswith("backfill") for cause in newest.get("causes", ()))

    lakehouse("init", "project", cwd=tmp_path)
    project, first = tmp_path / "project", datetime.fromisoformat(feed.start_of(lake.home)).replace(tzinfo=UTC)
    lakehouse("run", cwd=project)  # in one slice
    edit(project / "resources/__init__.py", 'max_drift="6h"', 'max_drift="1h", slice_mb=0')

    with running(project, "dev") as dev:
        eventually(dev.all_materialized)
        # The live run holds the old code, and must not do the backfill's work with it.
        edit(project / "assets/cleaned.py", '"left")', '"left").selectExpr("*", "true AS fixed")')
        launched = datetime.now(UTC)
        last = first + timedelta(hours=HOURS - 1)
        materialize(page, dev, "cleaned/impressions", f"[{first:%Y-%m-%d-%H:00}...{last:%Y-%m-%d-%H:00}]")

        eventually(lambda: len(slices("cleaned.impressions")) >= 3, pause=0.2)
        (run,) = (run for run in dev.runs() if run["jobName"] == "__ASSET_JOB")
        (pid,) = {int(pid) for message in dev.log(run) for pid in re.findall(r"in process \(pid: (\d+)\)", message)}
        assert psutil.Process(pid) in dev.processes()
        psutil.Process(pid).kill()
        assert len(slices("cleaned.impressions")) < HOURS

        eventually(is_settled)
        finished = datetime.now(UTC)
        traffic.set()
        assert dev.ctrl_c() == 0

    rebuilt = Counter(start for _, record in slices("cleaned.impressions") for start, _ in record["changed"])
    assert rebuilt == {f"{first + timedelta(hours=n):%Y-%m-%dT%H:%M:%S}Z": 1 for n in range(HOURS)}
    by_run = Counter(snapshot.summary["dagster.run-id"] for snapshot, _ in slices("cleaned.impressions"))
    assert 0 < by_run[run["runId"]] < HOURS
    history = lake.rows("cleaned.impressions", "fixed", "event_time")
    assert {fixed for fixed, time in history if time < last + timedelta(hours=1)} == {True}

    live = [
        s for s, record in commits("features.take_rate") if record["operation"] == "advance" and "changed" in record
    ]
    moments = [launched.timestamp(), *(snapshot.timestamp_ms / 1000 for snapshot in live), finished.timestamp()]
    assert max(later - earlier for earlier, later in pairwise(moments)) < 60
    assert len(live) >= 3
    assert lakehouse("verify", "features.take_rate", cwd=project).stdout.startswith("features.take_rate: ok")
