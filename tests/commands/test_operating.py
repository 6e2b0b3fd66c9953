"""`doctor`, and `status` for Prometheus."""

import os
import signal
import subprocess
import time
from datetime import UTC, datetime
from subprocess import PIPE

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.command import LAKEHOUSE, lakehouse
from tests.support.lake import at, row

PROJECT = """
import lakehouse as lh

raw = lh.source("raw.events", lh.Files("events"), schema="id string, key string, t timestamp", event_time="t")
copy = lh.by_row("raw.copy", raw)("SELECT * FROM rows")
defs = lh.definitions([copy], start="2026-03-01")
"""
WARNING_PROJECT = """
import lakehouse as lh

expect, schema = {"has_key": lh.warn("key IS NOT NULL")}, "id string, key string, t timestamp"
raw = lh.source("raw.events", lh.Files("events"), schema=schema, event_time="t", expect=expect)
copy = lh.by_row("raw.copy", raw, expect=expect)("SELECT * FROM rows")
sql = "SELECT key, count(*) AS n FROM e GROUP BY key"
counts = lh.query("raw.counts", sql, inputs={"e": raw}, expect={"once": lh.warn("n = 1")})
defs = lh.definitions([copy, counts], start="2026-03-01")
"""
# As Py4J does when a signal comes during a call to Java: it logs the interrupt, and raises an error of its own.
TERMINATED_PROJECT = """
import logging, signal

try:
    signal.raise_signal(signal.SIGTERM)
except KeyboardInterrupt:
    logging.exception("KeyboardInterrupt while sending command.")
    raise ConnectionError("The answer from Java is empty")
"""


def test_doctor_leaves_nothing_and_prometheus_gets_rows_lag_and_quarantines(lake, tmp_path):
    def metrics():
        families = text_string_to_metric_families(lakehouse("status", "--format", "prometheus", cwd=tmp_path).stdout)
        samples = (sample for family in families for sample in family.samples if sample.labels["table"] == "raw.events")
        return {sample.name.removeprefix("lakehouse_table_"): sample.value for sample in samples}

    (tmp_path / "definitions.py").write_text(PROJECT)
    lake.land("events", [row("a", at(0)), row("b", at(1)), "broken"])
    lines = lakehouse("doctor", cwd=tmp_path).stdout.splitlines()
    assert {line.split()[0] for line in lines} == {"ok"}
    assert "ok      Spark reads the input of raw.events" in lines
    assert lake.store.catalog.list_namespaces() == []
    assert [path for path in (lake.home / "warehouse").rglob("*") if path.is_file()] == []
    assert metrics()["has_work"] == 1

    lakehouse("run", cwd=tmp_path)
    found = metrics()
    assert found.items() >= {"rows": 2, "quarantined_rows": 1, "has_work": 0, "pending": 0, "stopped": 0}.items()
    assert found["lag_seconds"] == pytest.approx((datetime.now(UTC) - at(1)).total_seconds(), abs=60)


def test_a_step_that_fails_in_a_run_shows_until_its_work_is_done(lake, tmp_path):
    def failing():
        families = text_string_to_metric_families(lakehouse("status", "--format", "prometheus", cwd=tmp_path).stdout)
        samples = (sample for family in families if family.name.endswith("_failing") for sample in family.samples)
        return {sample.labels["table"] for sample in samples if sample.value}

    (tmp_path / "definitions.py").write_text(
        PROJECT.replace("FROM rows", "FROM rows WHERE assert_true(id < 'b') IS NULL")
    )
    lake.land("events", [row("a", at(0))])
    lakehouse("run", cwd=tmp_path)
    lake.land("events", [row("b", at(1))])
    lakehouse("run", cwd=tmp_path, code=1)
    assert failing() == {"raw.copy"}
    assert "raw.copy has been failing since" in lakehouse("status", cwd=tmp_path).stdout
    assert "a fix, or another try" in lakehouse("status", "--json", cwd=tmp_path).stdout

    (tmp_path / "definitions.py").write_text(PROJECT)
    lakehouse("run", cwd=tmp_path)
    lake.land("events", [row("c", at(2))])
    lakehouse("pause", "raw.copy", cwd=tmp_path)
    lakehouse("run", cwd=tmp_path)
    lakehouse("resume", cwd=tmp_path)
    assert failing() == set()


def test_doctor_names_what_fails_and_skips_what_needs_it(home, tmp_path):
    (tmp_path / "definitions.py").write_text(PROJECT)
    (blocked := tmp_path / "a file").touch()
    env = os.environ | {"PYICEBERG_CATALOG__LAKE__WAREHOUSE": f"file://{blocked}/below"}
    report = lakehouse("doctor", cwd=tmp_path, env=env, code=1).stdout
    assert "FAILED  PyIceberg creates a table and writes the warehouse" in report
    assert "Check the warehouse's address" in report
    assert "skipped The catalog has branches" in report
    assert "ok      Spark starts" in report


def test_rows_that_break_a_warning_show_in_run_status_and_prometheus(lake, tmp_path):
    def counts():
        families = text_string_to_metric_families(lakehouse("status", "--format", "prometheus", cwd=tmp_path).stdout)
        samples = (sample for family in families if family.name.endswith("_warned_rows") for sample in family.samples)
        return {(sample.labels["table"], sample.labels["expectation"]): sample.value for sample in samples}

    (tmp_path / "definitions.py").write_text(WARNING_PROJECT)
    lake.land("events", [row("a", at(0), None), row("b", at(0), None), row("c", at(0))])
    said = lakehouse("run", cwd=tmp_path).stderr
    assert "raw.events: 2 rows broke the expectation has_key (key IS NOT NULL)" in said
    assert "raw.counts: 1 row broke the expectation once (n = 1)" in said
    lake.land("events", [row("d", at(1), None), row("e", at(1), "other")])
    lakehouse("run", cwd=tmp_path)
    lakehouse("backfill", "raw.copy", "--all", cwd=tmp_path)
    assert counts() == {("raw.events", "has_key"): 3, ("raw.copy", "has_key"): 3, ("raw.counts", "once"): 1}
    assert "raw.copy: 3 rows broke the expectation has_key" in lakehouse("status", cwd=tmp_path).stdout


@pytest.mark.parametrize("command", [["doctor"], ["sql", "SELECT 1"]], ids=lambda command: command[0])
def test_a_command_that_is_terminated_says_so_in_one_line(tmp_path, command):
    (tmp_path / "definitions.py").write_text(TERMINATED_PROJECT)
    done = lakehouse(*command, cwd=tmp_path, code=1)
    assert (done.stderr, "FAILED" in done.stdout) == ("Error: Stopped by SIGTERM.\n", False)


def test_ctrl_c_during_a_call_to_a_classic_spark_gives_one_line(tmp_path):
    (tmp_path / "definitions.py").write_text(PROJECT)
    with subprocess.Popen([LAKEHOUSE, "doctor"], cwd=tmp_path, stdout=PIPE, stderr=PIPE, text=True) as doctor:
        next(line for line in doctor.stdout if "Spark starts" in line)
        time.sleep(0.2)
        doctor.send_signal(signal.SIGINT)
        report, said = doctor.communicate()
    assert (doctor.returncode, said, "FAILED" in report) == (1, "Error: Stopped by SIGINT.\n", False)
