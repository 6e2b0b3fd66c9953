"""`lake.pin`, `lakehouse sql` and `lakehouse pin` read tables from one source as of the same rows."""

import json
import time

import pytest

import lakehouse as lh
from lakehouse.operations.asking import ask
from lakehouse.planning.inputs import Limits
from lakehouse.runtime import control
from tests.support import books
from tests.support.command import ROOT, lakehouse
from tests.support.lake import following

credits, debits = books.total("credit"), books.total("debit")
defs = lh.definitions([credits, debits], start="2026-03-01")
BOTH = f"SELECT * FROM lake.{credits.name}, {debits.name}"


def totals(lake, pinned=None):
    pinned = pinned or [each.snapshot_id for each in lh.Lake().pin([credits, debits])]
    scans = (lake.iceberg(table).scan(snapshot_id=id_) for table, id_ in zip((credits, debits), pinned, strict=True))
    return [scan.to_arrow()[0][0].as_py() for scan in scans]


def test_all_three_read_the_last_moment_of_a_table_that_lags(lake, spark):
    assert lh.Lake().pin([credits, debits]) is None
    lake.land("entries", books.transfer(1))
    lake.run(credits, debits)
    lake.land("entries", books.transfer(2))
    lake.run(credits)
    assert [tuple(each.read(spark).first()) for each in lh.Lake().pin((credits, debits))] == [(1,), (1,)]

    notes = []
    assert tuple(ask(lake.context, BOTH, lake.context.tables, notes.append).first()) == (1, 1)
    assert f"waits for {debits.name} to catch up" in notes[0]
    assert tuple(ask(lake.context, BOTH, lake.context.tables, notes.append, latest=True).first()) == (3, 1)
    versioned = BOTH.replace(",", " VERSION AS OF 'main',")
    assert tuple(ask(lake.context, versioned, lake.context.tables, notes.append).first()) == (3, 1)

    arguments = ("pin", credits.name, debits.name, "--tag", "close-1", "--json", "--module", __name__)
    snapshots = json.loads(lakehouse(*arguments, cwd=ROOT).stdout)
    assert totals(lake, list(snapshots.values())) == [1, 1]
    assert {name: lake.iceberg(name).refs()["close-1"].snapshot_id for name in snapshots} == snapshots
    assert "has a tag or branch close-1 already" in lakehouse(*arguments, cwd=ROOT, code=1).stderr


def test_tables_that_never_stood_at_one_moment_are_refused(lake):
    for number, table in enumerate((credits, debits), 1):
        lake.land("entries", books.transfer(number))
        lake.run(table)
    with pytest.raises(lh.LakehouseError, match=rf"no moment in common\. They wait for {credits.name} to catch up"):
        lh.Lake().pin([credits, debits])


def test_expiry_keeps_the_last_common_moment_for_a_while(lake, monkeypatch):
    monkeypatch.setattr("lakehouse.runtime.upkeep.tidy._TIMES_AS_MANY", 3)
    lake.context.limits = Limits(snapshots=2)
    lake.land("entries", books.transfer(1))
    lake.run(credits, debits)
    control.pause(lake.context, [debits])
    for number in range(2, 9):
        lake.land("entries", books.transfer(number))
        lake.run(credits)
        if number == 5:
            assert totals(lake) == [1, 1]
    assert len(lake.iceberg(credits).snapshots()) <= 7


@pytest.mark.parametrize("reads", [100, pytest.param(1000, marks=pytest.mark.long)])
def test_no_read_disagrees_during_traffic_and_pauses(lake, reads):
    lake.land("entries", books.transfer(1))
    lake.run(credits, debits)
    seen = []
    with following(lake, credits, debits):
        for number in range(reads):
            if number % 5 == 0:
                lake.land("entries", books.transfer(number + 2))
            if number % 50 == 25:
                control.pause(lake.context, [(credits, debits)[number // 50 % 2]])
            elif number % 50 == 35:
                control.resume(lake.context, [credits, debits])
            seen.append(totals(lake))
            time.sleep(0.05)
    assert [pair for pair in seen if pair[0] != pair[1]] == []
    assert len({pair[0] for pair in seen}) > reads // 50
