"""Projects with the default pipeline name share a catalog, and `drop` takes only a project's own tables."""

import json

import pytest

from tests.support.command import lakehouse

PROJECT = """
import lakehouse as lh

tables = [lh.source(f"raw.{{name}}", lh.Files(name), schema="t timestamp", event_time="t") for name in {names}]
defs = lh.definitions(tables, start="2026-03-01")
"""


def declare(folder, *names):
    folder.mkdir(exist_ok=True)
    (folder / "definitions.py").write_text(PROJECT.format(names=names))
    return folder


def undeclared(folder):
    items = json.loads(lakehouse("status", "--json", cwd=folder).stdout)
    return {item["table"]: item["warnings"][0] for item in items if item["kind"] == "undeclared"}


@pytest.mark.parametrize("shared", [[], ["both"]], ids=["apart", "with a table that both declare"])
def test_a_project_lists_and_drops_only_its_own_tables_also_after_it_has_moved(lake, tmp_path, shared):
    ours, theirs = declare(tmp_path / "ours", "kept", "old", *shared), declare(tmp_path / "theirs", "their", *shared)
    for project in (ours, theirs):
        lakehouse("run", cwd=project)
    declare(ours := ours.rename(tmp_path / "moved"), "kept", *shared)
    assert list(undeclared(ours)) == ["raw.old"]
    refusal = lakehouse("drop", "raw.their", "--yes", cwd=ours, code=1).stderr
    assert f"raw.their was last run from {theirs / 'definitions.py'}" in refusal
    lakehouse("drop", "raw.old", "--yes", cwd=ours)
    assert {name for name in lake.store.locations() if "__" not in name} >= {"raw.their", "raw.kept"}
    assert not lake.store.catalog.table_exists("raw.old")


def test_a_table_of_an_earlier_release_is_nobodys_until_a_project_has_run_it(lake, tmp_path):
    ours = declare(tmp_path / "ours", "kept", "old", "their")
    lakehouse("run", cwd=ours)
    for name in ("raw.kept", "raw.old", "raw.their"):
        with lake.iceberg(name).transaction() as change:
            change.remove_properties(*lake.iceberg(name).properties.keys() & {"lakehouse.project", "lakehouse.place"})
    declare(ours, "kept")
    assert "If it is this project's" in lakehouse("drop", "raw.their", "--yes", cwd=ours, code=1).stderr

    lakehouse("run", cwd=declare(tmp_path / "theirs", "their"))
    ((name, warning),) = undeclared(ours).items()
    assert (name, warning.endswith("lakehouse drop raw.old --mine")) == ("raw.old", True)
    lakehouse("drop", "raw.old", "--mine", "--yes", cwd=ours)
    assert not lake.store.catalog.table_exists("raw.old")
