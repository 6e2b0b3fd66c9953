"""The copies in which rows are looked up stay within their limit, and the least recently used go first."""

import os
import time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from lakehouse.lookup.cache import Cache, NoRoom
from lakehouse.lookup.index import hashed, make_index, search
from lakehouse.lookup.packing import packed, unpacked

ROWS = pa.record_batch({"values": np.arange(10_000)})  # 80,000 bytes


def is_made(cache, file):
    made = []
    assert cache.get("table", file, "part", lambda: made.append(file) or ROWS) == ROWS
    return bool(made)


def an_hour_passes(cache):
    for path in cache.folder.glob("*/*"):
        os.utime(path, (path.stat().st_mtime - 3600,) * 2)


@pytest.fixture
def cache(tmp_path):
    (cache := Cache(tmp_path, 200_000)).open("table", [], 0)
    return cache


def test_the_copy_that_was_used_longest_ago_makes_room(cache):
    for file in "aba":
        is_made(cache, file)
        an_hour_passes(cache)
    assert [is_made(cache, file) for file in "cac"] == [True, False, False]
    assert 160_000 < sum(path.stat().st_size for path in cache.folder.glob("*/*")) <= 200_000


def test_copies_in_use_are_not_evicted_for_another(cache):
    assert [is_made(cache, file) for file in "ab"] == [True, True]
    with pytest.raises(NoRoom):
        is_made(cache, "c")
    assert [is_made(cache, file) for file in "ab"] == [False, False]


def test_a_look_up_deletes_the_copies_of_files_that_no_snapshot_has_any_more(cache):
    assert [is_made(cache, file) for file in ("erased", "live")] == [True, True]
    an_hour_passes(cache)
    cache.open("table", ["live"], unused_since=time.time() - 60)
    assert [is_made(cache, file) for file in ("erased", "live")] == [True, False]


def test_an_executor_without_the_folder_of_the_run_keeps_private_copies_in_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", f"{tmp_path},/nowhere")
    folder = Cache.here(str(tmp_path / "on another machine"), 1).folder
    assert (folder.parent, folder.stat().st_mode & 0o777) == (tmp_path, 0o700)


@pytest.mark.parametrize(
    ("values", "bytes_a_row"),
    [
        (pa.array(["shipped", "returned", None, ""] * 25_000), 1.2),
        (pa.array([Decimal("0.05"), None, Decimal("-1.10")] * 30_000), 1.2),
        (pa.array(np.arange(-50_000, 50_000)), 4),
        (pa.array(np.arange(100_000) - 2**31 - 1), 8),
        (pa.array([0.0, -0.0] * 50_000), 8),
        (pa.nulls(100_000, pa.int64()), 1.2),
    ],
)
def test_a_copy_takes_little_room_and_gives_the_very_values(values, bytes_a_row):
    assert packed(values).nbytes <= bytes_a_row * len(values)
    assert repr(unpacked(packed(values), values.type).to_pylist()) == repr(values.to_pylist())


def test_an_index_gives_every_row_of_each_key():
    chance = np.random.default_rng(1)
    stored, wanted = chance.integers(-50, 50, 500), np.unique(chance.integers(-80, 80, 40))
    places, positions = search(make_index([pa.array(stored)]), hashed([pa.array(wanted)]), limit=500)
    assert sorted(positions) == [position for position, key in enumerate(stored) if key in wanted] != []
    assert list(stored[positions]) == list(wanted[places])


@pytest.mark.parametrize("column", [pa.array(["a", None, "", "bb"] * 50), pa.array([2**40, None, -1, 2**62] * 50)])
def test_a_key_is_found_whether_or_not_its_copy_has_a_dictionary(column):
    assert pa.types.is_dictionary(packed(column).type)
    for key in ([packed(column)], [packed(column), column]):
        _, positions = search(make_index(key), hashed([column.slice(3, 1)] * len(key)), limit=200)
        assert sorted(positions) == list(range(3, 200, 4))
