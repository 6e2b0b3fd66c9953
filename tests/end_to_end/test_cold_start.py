"""The first command that starts Spark leaves an archive of its classes, from which later ones start."""

import os

from lakehouse.spark.setup import jars
from tests.support.command import LAKEHOUSE, lakehouse
from tests.support.demo import eventually

DEFINITIONS = """
import lakehouse as lh

raw = lh.source("raw.events", lh.Files("events"), schema="id string, t timestamp", event_time="t")
defs = lh.definitions([raw], start="2026-03-01")
"""


def test_another_project_starts_from_the_archive_that_the_first_command_has_left(tmp_path):
    def source_of_sparks_classes(project):
        log = tmp_path / f"{project}.log"
        env = os.environ | {
            "XDG_CACHE_HOME": str(tmp_path / "my cache"),
            "LAKEHOUSE_JARS": str(jars.folder()),
            "LAKEHOUSE_HOME": str(tmp_path / project),
            "SPARK_SUBMIT_OPTS": f"-Xlog:class+load:file={log}",
        }
        assert (
            "42"
            in lakehouse("sql", "SELECT sum(id) - 3 FROM range(10)", cwd=tmp_path, env=env, program=LAKEHOUSE).stdout
        )
        return log.read_text().partition(" org.apache.spark.SparkContext source: ")[2].partition("\n")[0]

    (tmp_path / "definitions.py").write_text(DEFINITIONS)
    assert source_of_sparks_classes("first").endswith(".jar")
    eventually(lambda: list(tmp_path.glob("my cache/lakehouse/classes/*.jsa")))
    assert source_of_sparks_classes("second") == "shared objects file"
