"""Random logs of a database, with changes at one position, deletes with only a key, truncates and second snapshots.

The expected rows come from replaying what has arrived in plain Python, and at the end from the database itself.
"""

import os
import random
from collections import Counter
from typing import NamedTuple

import pytest

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from tests.support.debezium import UNAVAILABLE, change, log, snapshot
from tests.support.lake import at

SEEDS = [int(seed) for seed in os.environ.get("SEEDS", "1").split()]
COLUMNS = "id", "n", "note"


class Step(NamedTuple):
    """The changes at one position, which always arrive together and in order."""

    lsn: int
    envelopes: list


def workload(rng):
    rows, steps = {}, []

    def write(lsn):
        id_ = rng.randrange(8)
        if id_ in rows and rng.random() < 0.3:
            del rows[id_]
            return change("d", {"id": id_}, lsn, at(minutes=lsn))
        # No two changes of a key at one position are equal, since those could not be told from copies.
        row = {"id": id_, "n": rng.randrange(2), "note": f"note {rng.randrange(3)}", "serial": rng.random()}
        op, keeps_note = ("u", rng.random() < 0.6) if id_ in rows else ("c", False)
        rows[id_] = row | ({"note": rows[id_]["note"]} if keeps_note else {})
        return change(op, row | ({"note": UNAVAILABLE} if keeps_note else {}), lsn, at(minutes=lsn))

    truncate, *snapshots = rng.sample(range(8, 40), 3)
    for lsn in range(1, 48):
        if lsn in snapshots and len(rows) > 1:
            for _ in range(4):  # The slot is lost, and these changes with it.
                write(lsn)
            del rows[rng.choice(sorted(rows))]
            rows[9] = {"id": 9, "n": 0, "note": "found", "serial": 0.0}
            steps.append(Step(lsn, snapshot(list(rows.values()), lsn, at(minutes=lsn))))
        elif lsn == truncate:
            rows.clear()
            steps.append(Step(lsn, [change("t", None, lsn, at(minutes=lsn))]))
        else:
            steps.append(Step(lsn, [write(lsn) for _ in range(rng.choice([1, 1, 4]))]))
    return steps, rows


def replayed(steps):
    """The current rows, and the versions of `n` and `note`."""
    current, ended = {}, []

    def close(ids, time):
        ended.extend((*current.pop(id_), time) for id_ in list(ids) if id_ in current)

    for lsn, envelopes in sorted(dict(steps).items()):
        time, first = at(minutes=lsn), envelopes[0]["op"]
        if first in "rt":
            close(current.keys() - {each["after"]["id"] for each in envelopes if first == "r"}, time)
        for each in envelopes:
            if each["op"] == "d":
                close([each["before"]["id"]], time)
            elif row := each["after"]:
                before = current.get(row["id"], (None,) * 4)
                values = row["id"], row["n"], before[2] if row["note"] == UNAVAILABLE else row["note"]
                if values != before[:3]:
                    close([row["id"]], time)
                    current[row["id"]] = (*values, time)
    return Counter(row[:3] for row in current.values()), Counter([*ended, *((*row, None) for row in current.values())])


def lasting(versions):
    """Without those that end as they begin. Two deletes of a key at one position cannot be told from copies."""
    return Counter({version: n for version, n in versions.items() if version[-2] != version[-1]})


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_sliced", [False, pytest.param(True, marks=pytest.mark.long)], ids=["live", "sliced"])
def test_latest_and_history_equal_a_replay_of_what_has_arrived(lake, is_sliced, seed):
    rng, raw = random.Random(seed), log("rows", "id int, n int, note string, serial double")
    rows, versions = lh.latest("a.rows", raw, key="id"), lh.history("a.versions", raw, key="id", track=["n", "note"])
    steps, in_database = workload(rng)
    arrivals = [(step.lsn + rng.choice([0, 0, 0, 4, 25]), step) for step in steps]
    arrivals += [(rng.randrange(step.lsn, 75), step) for step in steps if rng.random() < 0.2]
    waiting, arrived = [step for _, step in sorted(arrivals, key=lambda arrival: arrival[0])], []
    for count in (7, 14, 14, 14, len(waiting)):
        batch, waiting = waiting[:count], waiting[count:]
        lake.land("rows", [envelope for step in batch for envelope in step.envelopes])
        arrived += batch
        if is_sliced:
            lake.run(raw)
            lake.context.limits = Limits(slice_bytes=lake.store.load(raw.name).size * 2 // 3, tiny_bytes=0)
        lake.run(rows, versions)
        expected_rows, expected_versions = replayed(arrived)
        assert lake.rows(rows, *COLUMNS) == expected_rows
        assert lasting(lake.rows(versions, *COLUMNS, "valid_from", "valid_to")) == lasting(expected_versions)

    assert lake.rows(rows, *COLUMNS) == Counter(tuple(row[name] for name in COLUMNS) for row in in_database.values())
    assert [lake.verify(table).outcome for table in (rows, versions)] == ["right", "right"]
