"""A source whose `lh.Files` is given another path."""

from collections import Counter

import pytest

import lakehouse as lh
from tests.support.lake import at, events, row


def reading(path):
    return events("events", reader=lh.Files(path))


@pytest.mark.parametrize(("first", "then"), [("x", "x/sub"), ("x/sub", "x")])
def test_a_folder_within_or_around_the_first_stops_until_the_files_that_were_read_are_gone(lake, first, then):
    read = lake.land("x/sub", [row("a", at(0))], "a.jsonl")
    lake.run(reading(first))
    lake.land("x/sub", [row("b", at(0))], "b.jsonl")
    with pytest.raises(
        lh.LakehouseError, match=rf"It read \S+/{first} before, and now reads \S+/{then}\. \S*a.jsonl seems"
    ):
        lake.run(reading(then))
    read.unlink()
    lake.run(reading(then))
    assert lake.rows("raw.events", "id") == Counter("ab")


def test_a_moved_folder_goes_on_and_another_with_the_same_names_stops(lake):
    lake.land("x", [row("a", at(0))], "1.jsonl")
    lake.run(reading("x"))
    (lake.home / "landing/x").rename(lake.home / "landing/moved")
    lake.land("moved", [row("b", at(0))], "2.jsonl")
    lake.land("moved", [row("a", at(0)), row("e", at(0))], "1.jsonl")
    lake.run(reading("moved"))

    lake.land("y", [row("c", at(0))], "3.jsonl")
    lake.run(reading("y"))
    namesake = lake.land("y", [row("d", at(0))], "1.jsonl")
    with pytest.raises(lh.LakehouseError, match=r"now reads \S+/y\. 1.jsonl has the name of a file that it has read"):
        lake.run(reading("y"))
    namesake.rename(namesake.with_name("4.jsonl"))
    lake.run(reading("y"))
    assert lake.rows("raw.events", "id") == Counter("abcde")
