import csv
import json
import os
import signal
import socket
import subprocess
import sys

import pyarrow as pa
import pytest

import lakehouse as lh
from tests.support.command import LAKEHOUSE, lakehouse
from tests.support.lake import at


def event(kind, id, time, profile="p"):
    return {f"{kind}_id": id, "profile_id": profile, "title_id": "[bold]t", "event_time": time}


@pytest.fixture
def project(tmp_path):
    lakehouse("init", "project", cwd=tmp_path)
    return tmp_path / "project"


def test_a_project_is_run_queried_checked_and_repaired(lake, project):
    def sql(query, *flags):
        return lakehouse("sql", query, *flags, cwd=project, env=os.environ | {"TZ": "Asia/Kathmandu"}).stdout

    shown = [event("impression", f"i{n}", at(9, n), f"p{n}") for n in range(4)]
    lake.land("impressions", [*shown, shown[0], "broken", event("impression", "x", at(9), None)])
    lake.land("playbacks", [event("playback", "v", at(10), "p1")])
    assert "a run: 1 new file" in lakehouse("status", cwd=project).stdout
    done = lakehouse("run", "--assume-complete", cwd=project)
    assert (done.stdout, done.stderr.splitlines()[-1]) == ("", "Every table is up to date.")

    query = "SELECT * FROM features.take_rate"
    values = {"window_start": "2026-03-01T09:00:00.000000Z", "title_id": "[bold]t", "impressions": 4, "plays": 1}
    assert json.loads(sql(query, "--format", "json")) == values | {"take_rate": 0.25}
    header, line = csv.reader(sql(query, "--format", "csv").splitlines())
    assert (header, line) == ([*values, "take_rate"], ["2026-03-01 09:00:00", "[bold]t", "4", "1", "0.25"])
    assert "[bold]t" in sql(query)

    status = {item["table"]: item for item in json.loads(lakehouse("status", "--json", cwd=project).stdout)}
    assert [(status[t]["rows"], status[t]["quarantined_rows"]) for t in ("raw.impressions", "cleaned.impressions")] == [
        (6, 1),
        (4, 1),
    ]
    assert status["features.attributions"]["pending"] == []
    assert lakehouse("verify", cwd=project).stdout.count(": ok") == 12

    sql("UPDATE features.take_rate SET plays = 3")
    after = ["--after", str(status["features.take_rate"]["snapshot"])]
    done = lakehouse("changes", "features.take_rate", *after, "--format", "json", cwd=project)
    changes = {row["_change"]: row["plays"] for row in map(json.loads, done.stdout.splitlines())}
    assert changes == {"delete": 1, "insert": 3}
    assert str(lake.iceberg("features.take_rate").current_snapshot().snapshot_id) in done.stderr
    assert "has no snapshot 7" in lakehouse("changes", "features.take_rate", "--after", "7", cwd=project, code=1).stderr
    report = lakehouse("verify", "features.take_rate", cwd=project, code=1).stdout
    assert "WRONG, 1 missing and 1 unexpected" in report
    assert '"plays":3' in report
    lakehouse("verify", "features.take_rate", "--from", "2026-03-02", cwd=project)
    lakehouse("backfill", "cleaned.impressions", "--from", "2026-03-01", "--to", "2026-03-02", cwd=project)
    assert lake.rows("features.take_rate", "plays") == {1: 1}


def test_follow_takes_files_as_they_land_until_ctrl_c(lake, project):
    with subprocess.Popen([LAKEHOUSE, "run", "--follow"], cwd=project, stderr=subprocess.PIPE, text=True) as run:
        try:
            for number in (1, 2):
                lake.land("impressions", [event("impression", str(number), at(9))])
                next(line for line in run.stderr if line.startswith("features.take_rate"))
                assert lake.rows("features.take_rate", "impressions") == {number: 1}
        finally:
            run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.stderr.read()
    assert run.returncode == 0


def test_ctrl_c_ends_a_command_even_if_an_exit_hook_hangs():
    program = """
import atexit, contextlib, signal, time
from lakehouse.cli.signals import interrupt_on_stop_signals

atexit.register(time.sleep, 600)
interrupt_on_stop_signals(is_usual_end=True)
with contextlib.suppress(KeyboardInterrupt):
    signal.raise_signal(signal.SIGINT)
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0


def error_of(*arguments, cwd, **settings):
    done = lakehouse(*arguments, cwd=cwd, code=1, **settings)
    (line,) = done.stderr.splitlines()
    assert done.stdout == ""
    return line


def test_a_mistake_gets_one_line(lake, project, tmp_path):
    assert "lakehouse init DIR" in error_of("run", cwd=tmp_path)
    assert "already exists. Nothing was written" in error_of("init", "project", cwd=tmp_path)
    assert "no module nowhere" in error_of("--module", "nowhere", "status", cwd=project)
    assert "Did you mean features.take_rate?" in error_of("verify", "features.takerate", cwd=project)
    assert "is not before --to" in error_of("verify", "--from", "2026-03-02", "--to", "2026-03-01", cwd=project)
    assert "Syntax error at or near 'SELEC'" in error_of("sql", "SELEC 1", cwd=project)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in error_of("dev", "--port", str(taken.getsockname()[1]), cwd=project)

    features = project / "assets/features.py"
    features.write_text(features.read_text().replace('"6h"', '"six hours"'))
    assert f"features.attributions ({features}:14): after is 'six hours'" in error_of("run", cwd=project)
    features.write_text("\nundefined\n")
    assert f"{features}:2: NameError" in error_of("status", "-m", str(project / "definitions.py"), cwd=tmp_path)


def test_missing_java_and_an_unreachable_jar_each_get_one_line(project, tmp_path):
    no_java = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"} | {"PATH": str(tmp_path)}
    for command in ("run", "demo"):
        assert "Install Java 17 or 21" in error_of(command, cwd=project, env=no_java)

    java = tmp_path / "java"  # one that fetches nothing
    java.write_text("#!/bin/sh\necho 'openjdk version \"17.0.1\"' >&2\n")
    java.chmod(0o755)
    line = error_of("run", cwd=project, env=no_java | {"LAKEHOUSE_JARS": str(tmp_path / "jars")})
    assert "Could not download org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0" in line
    assert f"in {tmp_path / 'jars'}" in line

    java.write_text(java.read_text().replace("17.0.1", "11.0.2"))
    assert "which is Java 11" in error_of("run", cwd=project, env=no_java)


def test_explain_needs_no_spark_and_plans_with_the_stored_columns_of_external_tables(home, tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "no java"))
    (catalog := lh.Lake().catalog()).create_namespace("erp")
    catalog.create_table("erp.orders", pa.schema({"buyer": pa.int64(), "cents": pa.int64()}))
    catalog.create_table("erp.customers", pa.schema({"id": pa.int64()}))
    (folder := tmp_path / "models" / "shop").mkdir(parents=True)
    (folder / "spent.sql").write_text("SELECT id, cents FROM erp.customers LEFT JOIN erp.orders ON buyer = id")
    (folder / "usual.sql").write_text("SELECT mode(cents, true) AS cents FROM shop.spent")
    (tmp_path / "definitions.py").write_text(
        "import lakehouse as lh\n"
        "tables = [lh.external('erp.orders'), lh.external('erp.customers')]\n"
        "defs = lh.definitions(lh.queries('models', tables=tables), start='2026-01-01')"
    )
    plans = [json.loads(line) for line in lakehouse("explain", "--json", cwd=tmp_path).stdout.splitlines()]
    found = {plan["table"]: (plan["incremental"], plan["strategy"]) for plan in plans}
    assert (found["shop.spent"], found["shop.usual"]) == ((True, "keys"), (False, "full"))
    assert "an aggregate without GROUP BY" in lakehouse("explain", "shop.usual", cwd=tmp_path).stdout
