"""Wrote `lake.tar.xz`. It runs only on the code of f454e70, with SPARK_REMOTE set, and no test imports it.

python -m tests.compatibility.release_f454e70.write_lake
"""

import sqlite3
from contextlib import closing

import pytest
from pyspark.sql import SparkSession

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from lakehouse.storage.lake import pauses
from tests.compatibility.archives import at_home, pack
from tests.compatibility.release_f454e70 import HOME, LAKE
from tests.compatibility.release_f454e70.orders import deletion, order
from tests.compatibility.release_f454e70.stored_project import KEYED, OUTAGE, TIMED, doubled_by, grand
from tests.support.debezium import UNAVAILABLE
from tests.support.lake import Lake, at, row


def write_events(lake):
    lake.land("names", "key,name\nk,Kay\nj,Jay\n", "1.csv")
    shown = [row("s0", at(0, 10)), row("s1", at(1, 10), "j"), row("s2", at(2, 10)), row("s4", at(4, 10))]
    lake.land("shown", [*shown, row("keyless", at(2, 20), None), "broken"], "1.jsonl")
    tied = [row("p3", at(2, 40), seconds=30), row("p2", at(2, 30), seconds=30)]
    played = [row("p0", at(0, 30), seconds=10), row("p1", at(1, 30), "j", seconds=20), row("p4", at(4, 30), seconds=40)]
    lake.land("played", [*played, *tied], "1.jsonl")
    lake.run(doubled_by("seconds + seconds"), *TIMED[1:])

    lake.land("shown", [row("s5", at(5, 10), "j"), row("s4", at(4, 10))], "2.jsonl")
    lake.land("played", [row("p5", at(5, 30), "j", seconds=50)], "2.jsonl")
    lake.run(*TIMED)
    lake.land("shown", [row("s6", at(6, 10))], "3.jsonl")
    lake.land("played", [row("p6", at(6, 15), seconds=60)], "3.jsonl")
    lake.run(*TIMED)
    lake.land("shown", [row("unread", at(6, 40), "j")], "4.jsonl")


def write_orders(lake):
    # Orders 1 and 2 tie for k's first, and 3 and 4 for j's.
    snapshot = [order("r", 1, 1, "k", 1, 10), order("r", 1, 2, "k", 1, 20), order("r", 1, 4, "j", 2, 30)]
    lake.land("orders", [*snapshot, order("r", 1, 5, "j", 3, 40), order("r", 1, 6, "k", 3, 100)], "1.jsonl")
    lake.run(*KEYED)
    later = [order("c", 10, 3, "j", 2, 50), deletion(12, 6), order("u", 14, 5, "j", 3, 90, UNAVAILABLE)]
    lake.land("orders", [*later, "broken"], "2.jsonl")
    lake.run(*KEYED)

    # One side of the diamond is paused, so the shares add up to 125%. The sink fails with that batch.
    pauses.pause(lake.store, [grand.name])
    lake.land("orders", [order("c", 20, 7, "k", 4, 50)], "3.jsonl")
    OUTAGE.touch()
    with pytest.raises(lh.LakehouseError, match="The target is down"):
        lake.run(*KEYED, warns=True)
    OUTAGE.unlink()


def main():
    with pytest.MonkeyPatch.context() as patch, at_home(HOME, patch):
        # So that a few rows get the side tables that many would.
        patch.setattr("lakehouse.planning.indexes._WINDOW_OVER_BATCH", 0)
        lake = Lake(HOME, SparkSession.builder.getOrCreate())
        lake.context.limits = Limits(tiny_bytes=0, summary_rows=0)
        write_events(lake)
        write_orders(lake)
        with closing(sqlite3.connect(HOME / "catalog.db")) as catalog:
            catalog.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        pack(HOME, LAKE)


if __name__ == "__main__":
    main()
