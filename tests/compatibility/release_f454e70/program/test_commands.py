"""`lakehouse` asserts the exit code, which is 0 unless `code` says otherwise."""

import json
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from tests.compatibility.reading import by_table
from tests.compatibility.release_f454e70.program import PROJECT
from tests.support.command import lakehouse
from tests.support.demo import eventually
from tests.support.lake import at, row


@contextmanager
def started(*arguments):
    with subprocess.Popen([sys.executable, "-m", "lakehouse", *arguments], cwd=PROJECT) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_fault_is_looked_at_and_fixed_by_a_backfill_and_a_retry(lake, monkeypatch):
    undated = [row("d", "01.03.2026 03:00"), row("e", "01.03.2026 03:00")]
    lake.land("visits", [row("a", at(0)), row("b", at(1)), row("c", at(2)), *undated], "1.jsonl")
    lakehouse("run", "--module", "visits", cwd=PROJECT)

    item = by_table(lakehouse("status", "--json", "--module", "visits", cwd=PROJECT))["clean.visits"]
    assert item["lag_seconds"] == pytest.approx((datetime.now(UTC) - at(1, 30)).total_seconds(), abs=60)
    assert "raw.visits" in item["waits_for"]
    expected = {
        "table": "clean.visits",
        "kind": "by_row",
        "rows": 3,
        "snapshot": lake.iceberg("clean.visits").current_snapshot().snapshot_id,
        "watermark": "2026-03-01T01:30:00+00:00",
        "held_by": "raw.visits",
        "held_by_source": "raw.visits",
        "floor": None,
        "pending": [],
        "pending_by_cause": {},
        "global_watermarks": {},
        "rebuilding": [],
        "late_rows": 0,
        "quarantined_rows": 0,
        "altered_files": [],
        "warnings": [],
        "error": None,
    }
    assert {key: item[key] for key in expected} == expected
    assert "clean.visits" in lakehouse("status", "-m", "visits.py", cwd=PROJECT).stdout

    shown = lakehouse("quarantine", "raw.visits", "--json", "--samples", "1", "--module", "visits", cwd=PROJECT)
    (reason,) = json.loads(shown.stdout)
    (sample,) = reason["samples"]
    assert (reason["rows"], sample["origin"]) == (2, "1.jsonl")
    assert json.loads(sample["record"]) in undated
    assert lake.rows("raw.visits__quarantine", "reason") == {reason["reason"]: 2}

    monkeypatch.setenv("FIXED", "1")
    lakehouse("backfill", "clean.visits", "--all", "--dry-run", "-m", "visits", cwd=PROJECT)
    start, end = "2026-03-01T01:00", "2026-03-01T02:00"
    lakehouse("backfill", "clean.visits", "--from", start, "--to", end, "--module", "visits", cwd=PROJECT)
    assert lake.rows("clean.visits", "id") == Counter("aBc")
    lakehouse("verify", "clean.visits", "--from", start, "--to", end, "--module", "visits", cwd=PROJECT)
    lakehouse("verify", "-m", "visits", cwd=PROJECT, code=1)

    lakehouse("quarantine", "raw.visits", "--retry", "-m", "visits", cwd=PROJECT)
    lakehouse("backfill", "clean.visits", "--all", "-m", "visits", cwd=PROJECT)
    assert lake.rows("clean.visits", "id") == Counter("ABCDE")
    assert lake.rows("raw.visits__quarantine", "record") == {}


def test_a_live_run_follows_its_input_and_the_lake_is_then_maintained_and_erased_from(lake):
    def has(ids):
        assert process.poll() is None
        return lake.rows("clean.visits", "id") == Counter(ids)

    lake.land("visits", [row("a", at(0)), row("b", at(2), "secret")])
    lakehouse("run", "--assume-complete", "-m", "visits", cwd=PROJECT)
    status = by_table(lakehouse("status", "--json", "-m", "visits", cwd=PROJECT))
    assert datetime.fromisoformat(status["raw.visits"]["watermark"]) >= at(2)  # without the flag, 01:30

    lake.land("visits", [row("c", at(0, 10))])
    with started("run", "--follow", "-m", "visits") as process:
        eventually(lambda: has("abc"), pause=0.2)
        lake.land("visits", [row("d", at(0, 20))])
        eventually(lambda: has("abcd"), pause=0.2)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0

    def files():
        return len(lake.iceberg("raw.visits").scan().plan_files())

    assert files() == 4
    lakehouse("maintain", "--module", "visits", cwd=PROJECT)
    assert files() == 2

    assert lake.files_with("secret") != []
    lakehouse("erase", "raw.visits", "--where", "key = 'secret'", "--module", "visits", cwd=PROJECT)
    assert lake.rows("raw.visits", "id") == lake.rows("clean.visits", "id") == Counter("acd")
    assert lake.files_with("secret") == []


def test_sql_prints_a_table_csv_or_json(spark):
    query = "SELECT 6 * 7 AS answer, 'a,b' AS text"
    as_csv = lakehouse("sql", query, "--format", "csv", "-m", "visits", cwd=PROJECT)
    assert as_csv.stdout == 'answer,text\n42,"a,b"\n'
    as_json = lakehouse("sql", query, "--format", "json", "--module", "visits", cwd=PROJECT)
    assert json.loads(as_json.stdout) == {"answer": 42, "text": "a,b"}
    words = lakehouse("sql", query, "--format", "table", "--module", "visits", cwd=PROJECT).stdout.split()
    assert [word for word in words if word.isascii()] == ["answer", "text", "42", "a,b"]
