import json
import re
import subprocess

import pytest

from tests.support.command import LAKEHOUSE, lakehouse
from tests.support.lake import at, row

DEFINITIONS = """
import lakehouse as lh

raw = lh.source("raw.events", lh.Files("events"), schema="key string, t timestamp", event_time="t", partition="hour")
clean = lh.by_row("clean.events", raw)(lambda rows: rows.selectExpr("t", "KEY AS key"))
daily = lh.aggregate("features.daily", key="key", window="1d", partition="day", metrics={"n": lh.count(clean)})
alignment = lh.GlobalWatermark(max_drift="2h", slice_mb=0, parallel_slices=1)
defs = lh.definitions([daily], start="2026-03-01", resources={"global_watermark": alignment})
"""
RANGE = ("--from", "2026-03-01T01:00", "--to", "2026-03-01T06:00")


@pytest.fixture
def project(lake, tmp_path):
    (tmp_path / "definitions.py").write_text(DEFINITIONS.replace("KEY", "key"))
    lake.land("events", [row("", at(number, minute)) for number in range(6) for minute in (0, 20)])
    lakehouse("run", cwd=tmp_path)
    (tmp_path / "definitions.py").write_text(DEFINITIONS.replace("KEY", "upper(key)"))
    return tmp_path


def test_a_backfill_is_previewed_refused_when_malformed_and_resumed_after_a_kill(lake, project):
    def backfill(*arguments, code=0):
        return lakehouse("backfill", *arguments, cwd=project, code=code)

    head = lake.iceberg("clean.events").metadata_location
    lines = backfill("clean.events", *RANGE, "--dry-run").stdout.splitlines()
    assert lines[0].startswith("clean.events: 2026-03-01 01:00 to 2026-03-01 06:00, in 5 slices, reading ")
    assert re.fullmatch(r"  2026-03-01 01:00 to 2026-03-01 02:00 +[\d.]+ kB", lines[1])
    assert lines[6].startswith("features.daily follows: 2026-03-01 00:00 to 2026-03-02 00:00, in 1 slice")
    assert lines[-1] == "Out-of-orderness is at most 2h 20m: the drift of 2h plus the widest slice, 20m."

    for start, end, message in (
        ("2026-03-02", "2026-03-01", "is not before --to"),
        ("2026-03-01", "2026-03-01", "is not before --to"),
        ("yesterday", "2026-03-01", "--from is 'yesterday', which is not a time"),
        ("2026-03-01", "2026-02-30", "--to is '2026-02-30', which is not a time"),
    ):
        (line,) = backfill("clean.events", "--from", start, "--to", end, code=1).stderr.splitlines()
        assert message in line
    assert "Give --from and --to, or else --all" in backfill("clean.events", "--from", "2026-03-01", code=2).stderr
    assert "nothing to rebuild" in backfill("clean.events", "--from", "2020-01-01", "--to", "2020-01-02").stderr
    assert lake.iceberg("clean.events").metadata_location == head

    command = [LAKEHOUSE, "backfill", "clean.events", *RANGE]
    with subprocess.Popen(command, cwd=project, stderr=subprocess.PIPE, text=True) as killed:
        first, second = next(killed.stderr), next(killed.stderr)
        killed.kill()
    assert re.fullmatch(r"clean.events: rebuilt .* 01:00 to .*; 4 partitions to go, about .* left\n", first)
    assert "rebuilt 2026-03-01 02:00 to" in second
    status = json.loads(lakehouse("status", "--json", cwd=project).stdout)
    due = "a run: changes to consume"
    assert status[2]["waits_for"] in ("clean.events to be rebuilt", due, f"{due}, after clean.events")

    resumed = lakehouse(*command[1:], cwd=project, program=LAKEHOUSE).stderr
    assert re.findall(r"clean.events: rebuilt \S+ (\d\d)", resumed) == ["03", "04", "05"]
    assert lake.rows("features.daily", "key", "n") == {("k", 2): 1, ("K", 10): 1}
