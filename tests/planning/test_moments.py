"""The latest common moment, and the paths that need one."""

import random
from itertools import product

import lakehouse as lh
from lakehouse.planning.moments import Version, latest_moment
from lakehouse.runtime.moments.paths import paths_to, with_paths
from tests.support.lake import events

INPUTS = {"a": [], "b": [], "left": ["a", "b"], "deeper": ["left"], "right": ["a", "b"]}


def random_histories(draw):
    """Tables commit in any order. Each reads its inputs' heads, and a commit may or may not change its rows."""
    commits = {table: [(0, dict.fromkeys(inputs, 0))] for table, inputs in INPUTS.items()}
    for table in draw.choices(list(INPUTS), k=14):
        read = {name: commits[name][-1][0] for name in INPUTS[table]}
        commits[table].append((commits[table][-1][0] + (draw.random() < 0.7), read))
    newest = {table: own[-1][0] for table, own in commits.items()}
    return {
        table: [
            Version(number, newest[table] - rows, {name: newest[name] - seen for name, seen in read.items()})
            for number, (rows, read) in reversed(list(enumerate(own)))
        ]
        for table, own in commits.items()
    }


def test_the_chosen_moment_is_the_latest_of_all_that_agree():
    outcomes = set()
    for seed in range(300):
        draw = random.Random(seed)
        histories = {table: versions[: draw.randint(2, 9)] for table, versions in random_histories(draw).items()}
        choices = (dict(zip(histories, choice, strict=True)) for choice in product(*histories.values()))
        agreed = [c for c in choices if all(c[name].age == age for v in c.values() for name, age in v.read.items())]
        expected = {table: max(choice[table] for choice in agreed) for table in histories} if agreed else None
        assert latest_moment({table: iter(versions) for table, versions in histories.items()}) == expected, seed
        outcomes.add(expected and all(expected[table] == histories[table][0] for table in histories))
    assert outcomes == {None, True, False}


def copy(name, table):
    return lh.by_row(f"t.{name}", table)("SELECT * FROM rows")


def names(tables):
    return {table.name.partition(".")[2] for table in tables}


def test_only_the_tables_between_a_fork_and_the_reader_are_on_its_paths():
    source, other = events("source"), events("other")
    fork = copy("fork", lh.union("t.above", [copy("one", source), copy("two", source)]))
    left, right = lh.union("t.left", [fork, other]), copy("right", copy("deeper", fork))
    reader = lh.union("t.reader", [left, right, copy("aside", events("third"))])
    assert names(paths_to(reader).inputs) == {"fork", "left", "deeper", "right"}
    assert paths_to(reader).starts == [fork]
    assert names(with_paths([reader])) == {"left", "deeper", "right", "reader"}
    assert not paths_to(left)
    assert not paths_to(lh.by_row("t.looks_up", left, lookups={"right": right})("SELECT * FROM rows"))


def test_a_table_on_the_way_brings_its_own_paths():
    first, second = events("first"), events("second")
    inner = lh.union("t.inner", [lh.union("t.both", [first, second]), copy("copy", second)])
    reader = lh.union("t.reader", [inner, first])
    assert names(paths_to(reader).inputs) == {"first", "second", "both", "copy", "inner"}


def test_a_long_ladder_of_tables_that_all_read_one_source_has_its_paths():
    table = source = events("source")
    for number in range(120):
        table = lh.union(f"t.step_{number}", [table, source] if number else [source])
    assert len(paths_to(table).inputs) == 120


def test_a_reader_waits_for_the_repairs_that_it_does_not_inherit():
    source = events("source")
    left, right = copy("left", copy("deeper", source)), copy("right", source)
    assert not paths_to(lh.union("t.timed", [left, right])).repaired_first
    assert names(paths_to(lh.as_of_join("t.as_of", left, right, key="key")).repaired_first) == {"right"}
    keyed = lh.query("t.keyed", "SELECT l.id FROM l JOIN r ON l.id = r.id", inputs={"l": left, "r": right})
    assert names(paths_to(keyed).repaired_first) == {"deeper", "left", "right"}
