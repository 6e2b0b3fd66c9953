"""Iceberg stores absolute paths, so a copy of a home would use the files of the original."""

import shutil
import sqlite3
from contextlib import closing

import pyarrow as pa
import pytest

import lakehouse as lh
from tests.support.command import lakehouse

DEFINITIONS = """
import lakehouse as lh
raw = lh.source("raw.events", lh.Files("events"), schema="id string, t timestamp", event_time="t")
defs = lh.definitions([raw], start="2026-03-01")
"""


@pytest.fixture(params=["noted", "of an early release"])
def original(request, home):
    catalog = lh.Lake().catalog()
    catalog.create_namespace("shop")
    catalog.create_table("shop.orders", pa.schema({"id": pa.string()})).append(pa.table({"id": ["a"]}))
    catalog.close()
    if request.param != "noted":
        with closing(sqlite3.connect(home / "catalog.db")) as database:
            database.execute("DROP TABLE IF EXISTS lakehouse_origin")
    return home


def test_a_copy_is_refused_by_each_command_and_can_start_afresh(original, tmp_path, monkeypatch):
    (tmp_path / "definitions.py").write_text(DEFINITIONS)
    copy = shutil.copytree(original, tmp_path / "copy")
    before = set((original / "warehouse").rglob("*"))
    monkeypatch.setenv("LAKEHOUSE_HOME", str(copy))
    for command in (["run"], ["erase", "raw.events", "--where", "id = 'a'"]):
        assert f"{copy} is a copy of {original}," in lakehouse(*command, cwd=tmp_path, code=1).stderr
    assert set((original / "warehouse").rglob("*")) == before

    (copy / "catalog.db").unlink()
    shutil.rmtree(copy / "warehouse")
    assert lh.Lake().catalog().list_namespaces() == []


def test_a_moved_home_is_refused_until_its_old_path_leads_to_it(original, tmp_path, monkeypatch):
    moved = original.rename(tmp_path / "moved")
    monkeypatch.setenv("LAKEHOUSE_HOME", str(moved))
    with pytest.raises(lh.LakehouseError, match=f"was moved from {original}, .* symbolic link"):
        lh.Lake().catalog()
    original.symlink_to(moved)
    assert lh.Lake().catalog().load_table("shop.orders").scan().to_arrow().to_pylist() == [{"id": "a"}]
