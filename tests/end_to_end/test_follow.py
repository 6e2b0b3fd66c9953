import subprocess

import psutil
import pytest

import lakehouse as lh
from tests.support.command import LAKEHOUSE, ROOT
from tests.support.demo import eventually
from tests.support.lake import Lake, at, events, row

raw = events("events")
defs = lh.definitions([raw], start="2026-03-01")


@pytest.mark.long
def test_a_following_run_goes_on_when_its_own_spark_is_killed(home):
    lake = Lake(home, None)

    def stored():
        state = lake.store.load(raw.name)
        return state.rows if state else 0

    lake.land("events", [row("a", at(0))])
    with subprocess.Popen([LAKEHOUSE, "run", "--follow", "--module", __name__], cwd=ROOT) as run:
        try:
            eventually(lambda: stored() == 1)
            (spark,) = (child for child in psutil.Process(run.pid).children() if child.name() == "java")
            spark.kill()
            lake.land("events", [row("b", at(1))])
            eventually(lambda: stored() == 2)
        finally:
            run.terminate()
    assert (run.returncode, lake.rows(raw, "id")) == (0, {"a": 1, "b": 1})
