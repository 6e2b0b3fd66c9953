import os
from pathlib import Path

import pytest
from click.testing import CliRunner

import lakehouse as lh
from lakehouse.cli import main
from tests.compatibility.release_f454e70.program import PROJECT
from tests.support.command import lakehouse
from tests.support.lake import at, row


def test_a_run_uses_the_landing_folder_catalog_and_spark_that_are_named(lake, spark_server, tmp_path, monkeypatch):
    lake.land("visits", [row("a", at(0))]).parents[1].rename(tmp_path / "inbox")
    monkeypatch.setenv("LAKEHOUSE_LANDING", str(tmp_path / "inbox"))
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", f"sqlite:///{tmp_path}/own.db")
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__WAREHOUSE", f"file://{tmp_path}/own")
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))  # no Spark could start here
    monkeypatch.setenv("SPARK_REMOTE", spark_server[0])
    lakehouse("run", "-m", "visits", cwd=PROJECT)

    table = lh.Lake(properties={"uri": f"sqlite:///{tmp_path}/own.db"}).catalog().load_table("clean.visits")
    assert table.location() == f"file://{tmp_path}/own/clean/visits"
    assert table.scan().to_arrow()["id"].to_pylist() == ["a"]


def test_the_lake_is_in_the_home_unless_its_properties_say_otherwise(tmp_path, monkeypatch):
    monkeypatch.setenv("LAKEHOUSE_HOME", str(tmp_path / "mine"))
    lh.Lake().catalog().create_namespace("a")
    assert (tmp_path / "mine/catalog.db").exists()

    lake = lh.Lake(name="other", properties={"uri": f"sqlite:///{tmp_path}/other.db", "warehouse": str(tmp_path)})
    assert (lake.catalog().name, lake.catalog().list_namespaces()) == ("other", [])
    config = lh.spark_config(lake=lake, master="local[3]")
    assert (config["spark.master"], config["spark.sql.defaultCatalog"]) == ("local[3]", "other")
    assert config["spark.sql.catalog.other.warehouse"] == str(tmp_path)


def test_the_jars_are_taken_from_the_folder_that_is_named(tmp_path, monkeypatch):
    def class_path():
        return [Path(jar) for jar in lh.spark_config()["spark.driver.extraClassPath"].split(os.pathsep)]

    copies = {tmp_path / jar.name: jar for jar in class_path()}
    for copy, jar in copies.items():
        copy.symlink_to(jar)
    monkeypatch.setenv("LAKEHOUSE_JARS", str(tmp_path))
    assert class_path() == list(copies)


@pytest.mark.parametrize(("debug", "ending"), [(None, SystemExit), ("1", lh.LakehouseError)])
def test_an_error_is_raised_only_when_debugging(debug, ending):
    arguments = ["verify", "--from", "some day"]
    assert isinstance(CliRunner().invoke(main, arguments, env={"LAKEHOUSE_DEBUG": debug}).exception, ending)
