"""Packs and unpacks stored lakes. Iceberg stores absolute paths, so each has a fixed home."""

import shutil
import tarfile
from contextlib import contextmanager

from filelock import FileLock


@contextmanager
def at_home(home, monkeypatch):
    with FileLock(f"{home}.lock"):
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(mode=0o700)
        monkeypatch.setenv("LAKEHOUSE_HOME", str(home))
        try:
            yield
        finally:
            shutil.rmtree(home)


def pack(folder, archive):
    """Refuses to write an archive again."""
    with tarfile.open(archive, "x:xz") as tar:
        tar.add(folder, ".", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))


def unpack(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
