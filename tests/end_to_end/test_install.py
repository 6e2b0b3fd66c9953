"""Installed away from the checkout. The dependencies are borrowed from this environment, to save minutes."""

import json
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.support.command import ROOT, lakehouse
from tests.support.demo import eventually, running

PIP = ["-m", "pip", "--quiet", "--disable-pip-version-check"]


def from_a_wheel(folder):
    subprocess.run([sys.executable, *PIP, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, ROOT], check=True)
    (wheel,) = folder.glob("*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"lakehouse"}
    return wheel


def from_git(folder):
    return f"git+{ROOT.as_uri()}"


def installed(tmp_path, source):
    python, program = tmp_path / "venv/bin/python", str(tmp_path / "venv/bin/lakehouse")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    install = ["install", "--no-deps", "--no-build-isolation", "--ignore-installed", source(tmp_path)]
    subprocess.run([python, *PIP, *install], check=True)
    where = subprocess.run(
        [python, "-c", "import lakehouse; print(lakehouse.__file__)"], cwd=tmp_path, capture_output=True, text=True
    )
    assert where.stdout.startswith(str(packages))
    return python, program


@pytest.mark.long
@pytest.mark.parametrize("source", [from_a_wheel, from_git])
def test_the_dbt_example_runs(tmp_path, spark, source):
    python, program = installed(tmp_path, source)
    example = shutil.copytree(ROOT / "examples/dbt", tmp_path / "dbt", ignore=shutil.ignore_patterns("target", ".*"))
    subprocess.run([python, "run.py", "--land-only"], cwd=example, check=True)
    for command in (["dbt", "compile", "--check"], ["run"], ["check"]):
        lakehouse(*command, cwd=example, program=program)
    counted = "SELECT sum(orders) AS n FROM analytics.customers"
    assert lakehouse("sql", counted, "--format", "csv", cwd=example, program=program).stdout == "n\n5000\n"


@pytest.mark.parametrize("source", [from_a_wheel, pytest.param(from_git, marks=pytest.mark.long)])
def test_init_run_doctor_and_demo_work(tmp_path, monkeypatch, spark, source):
    monkeypatch.delenv("LAKEHOUSE_HOME")
    python, program = installed(tmp_path, source)
    lakehouse("init", "project", cwd=tmp_path, program=program)
    project = tmp_path / "project"
    # The first steps in the project's own README, up to the one that runs until it is stopped.
    steps = (project / "README.md").read_text().split("```sh")[1].split("lakehouse dev")[0]
    done = subprocess.run(
        ["bash", "-ec", f'PATH="{python.parent}:$PATH"\n{steps}'], cwd=project, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].split()[2:] == ["t", "1", "0", "0.0"]

    assert {line.split()[0] for line in lakehouse("doctor", cwd=project, program=program).stdout.splitlines()} == {"ok"}

    if source is from_a_wheel:  # it starts its own Spark and builds every table; pip makes the same wheel from git
        monkeypatch.delenv("SPARK_REMOTE")
        monkeypatch.delenv("SPARK_CONNECT_MODE_ENABLED")
    with running(project, "demo", "--history", "1h", program=program) as demo:
        eventually(demo.all_materialized if source is from_a_wheel else demo.runs)
        assert demo.ctrl_c() == 0
        assert demo.processes() == []
    own = json.loads(lakehouse("status", "--json", cwd=project, program=program).stdout)
    assert sum(item["rows"] for item in own if item["table"] == "raw.impressions") == 1  # the demo kept apart
