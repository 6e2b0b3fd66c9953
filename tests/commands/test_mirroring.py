"""A mirror and its history under the commands."""

import itertools
import json
from collections import Counter

import pytest

import lakehouse as lh
from tests.sources.test_mirror import COLUMNS, csv, day, dumps_and_versions, plans, some, versions_in
from tests.support.command import lakehouse
from tests.support.killed_run import killed_in_commit

PROJECT = """
import lakehouse as lh
plans = lh.mirror("raw.plans", lh.Files("plans"), schema="id int, plan string, seats int", key="id", newest=True)
defs = lh.definitions([lh.history("shop.versions", plans, key="id")], start="2026-03-01")
"""


@pytest.mark.parametrize(
    ("count", "together"), [(4, 2), *(pytest.param(30, n, marks=pytest.mark.long) for n in (1, 30))]
)
def test_dumps_give_the_history_of_plain_python_through_kills(lake, tmp_path, count, together):
    (tmp_path / "definitions.py").write_text(PROJECT)
    (dumps, expected), commits, kills = dumps_and_versions(count, seed=2), itertools.cycle([2, 1, 4, 3]), 0
    for number, dump in enumerate(dumps):
        lake.land("plans", csv(dump), f"plans-{day(number):%Y%m%d}.csv")
        while (number + 1) % together == 0 and killed_in_commit(next(commits), "run", cwd=tmp_path):
            kills += 1
    assert kills >= count / 2
    assert lake.rows(table := plans(newest=True), *COLUMNS) == Counter(dumps[-1])
    assert versions_in(lake, lh.history("shop.versions", table, key="id")) == expected


def test_a_short_dump_stops_the_run_until_it_is_accepted(lake, tmp_path):
    (tmp_path / "definitions.py").write_text(PROJECT)
    lake.land("plans", csv(some(20)), "1.csv")
    assert "raw.plans (new): build" in lakehouse("plan", cwd=tmp_path).stdout
    lakehouse("run", cwd=tmp_path)
    lake.land("plans", csv(some(5)), "2.csv")
    assert "lakehouse backfill raw.plans --all" in lakehouse("run", cwd=tmp_path, code=1).stderr
    assert json.loads(lakehouse("status", "--json", cwd=tmp_path).stdout)[0]["failing_since"]
    lakehouse("backfill", "raw.plans", "--all", cwd=tmp_path)
    assert lake.rows(plans(newest=True), *COLUMNS) == Counter(some(5))
    for command in (["verify"], ["doctor"], ["explain"], ["preview", "shop.versions", "--all"]):
        assert lakehouse(*command, cwd=tmp_path).stdout
