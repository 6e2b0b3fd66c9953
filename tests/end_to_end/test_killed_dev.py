"""What a killed `lakehouse dev` leaves running does not stand in the way of the next."""

import shutil

from lakehouse.cli.leftovers import end_leftovers
from tests.support.demo import eventually, running

PROJECT = """
import lakehouse as lh

events = lh.source("raw.events", lh.Files("events"), schema="id string, t timestamp", event_time="t")
defs = lh.definitions([events], start="2026-03-01")
"""


def test_the_next_dev_ends_what_a_killed_one_left_and_a_copy_of_the_home_ends_nothing(tmp_path, home, monkeypatch):
    (tmp_path / "definitions.py").write_text(PROJECT)
    with running(tmp_path, "dev") as killed:
        with monkeypatch.context() as patch:
            shutil.copytree(home / "logs", tmp_path / "copy" / "logs")
            patch.setenv("LAKEHOUSE_HOME", str(tmp_path / "copy"))
            end_leftovers()
        killed.process.kill()
        killed.process.wait()
        assert killed.graphql("{ version }")["version"]  # Its Dagster still answers.

        with running(tmp_path, "dev") as following:
            eventually(lambda: not killed.processes(), 30)
            assert following.ctrl_c() == 0
