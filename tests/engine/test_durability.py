"""A power cut loses what Linux has yet to write to the disk, and `cachestat` tells how much of a file that is."""

import ctypes
import os

import pytest

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from lakehouse.storage.commits import fence
from tests.support.lake import at, events, row

_CACHESTAT = 451


def has_unwritten_pages(path):
    whole_file, pages = (ctypes.c_uint64 * 2)(), (ctypes.c_uint64 * 5)()
    with path.open("rb") as file:
        ctypes.CDLL(None).syscall(_CACHESTAT, file.fileno(), whole_file, pages, 0)
    _, dirty, being_written, *_ = pages
    return bool(dirty or being_written)


def test_every_file_of_python_and_of_spark_is_on_the_disk_before_a_commit_names_it(lake, tmp_path, monkeypatch):
    def look():
        for path in (lake.home / "warehouse").rglob("*.*"):
            if path.is_file():
                seen.add(path.name)
                assert not has_unwritten_pages(path), path

    (control := tmp_path / "control").write_text("not synced")
    if os.uname().sysname != "Linux" or not has_unwritten_pages(control):
        pytest.skip("It needs Linux 6.5, and a file system with a disk.")
    seen, commit = set(), fence.commit
    monkeypatch.setattr(fence, "commit", lambda *arguments: look() or commit(*arguments))
    lake.context.limits, raw = Limits(tiny_bytes=0), events("events")
    newest = lh.latest("clean.newest", raw, key="key")
    lake.context.tables = [raw, newest]
    for minute in range(2):
        lake.land("events", [row("a", at(0, minute)), row("b", at(1), str(minute)), "broken"])
        lake.step(raw)
        lake.step(newest)
    assert "small files compacted: 2" in lake.maintain()[0]
    look()
    for ending in ("-deletes.parquet", "-00001.parquet", "-m0.avro", ".metadata.json", ".metadata.json.crc"):
        assert any(name.endswith(ending) for name in seen), ending


def test_the_folders_of_a_new_file_are_synced_too(lake, monkeypatch):
    synced, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino) or fsync(descriptor))
    lake.run(events("events"))
    folders = [lake.home, *(path for path in (lake.home / "warehouse").glob("**/") if any(path.iterdir()))]
    assert len(folders) > 5
    assert [folder for folder in folders if folder.stat().st_ino not in synced] == []
