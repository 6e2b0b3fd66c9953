from lakehouse.runtime.families.ingested.retry import retry
from tests.compatibility import format_1
from tests.compatibility.archives import at_home, unpack
from tests.compatibility.format_1 import TABLES, clean, counts, earlier, joined, play, shown, totals
from tests.support.lake import Lake, at, hour, hours, row


def test_a_lake_of_format_1_opens_whole_and_goes_on_where_it_stopped(spark, monkeypatch):
    with at_home(format_1.HOME, monkeypatch):
        unpack(format_1.ARCHIVE, format_1.HOME)
        lake = Lake(format_1.HOME, spark)
        assert lake.progress(shown).expired == at(3)
        assert lake.quarantine(shown, "origin") == {"1.jsonl": 1, "refused.parquet": 1}
        lake.context.clock = lambda: at(24 * 3650)  # By then the retention has passed for those too.
        assert lake.progress(joined).pending == hours(4, 5)
        assert lake.rows(totals, "key", "shown", "plays") == {("k", 3, 2): 1, ("other", 0, 0): 1}

        lake.land("shown", [row("s6", at(6)), row("s8", at(8)), row("expired", at(1))], "3.jsonl")
        play(lake, row("p6k", at(6, 30), seconds=50), row("p9", at(9, 30), seconds=60))
        commits = lake.run(*TABLES)

        assert [commits.rebuilt(table) for table in (clean, joined, counts, earlier)] == [[], [hour(4)], [hour(4)], []]
        assert lake.rows(shown, "id") == {"s6": 2, "s8": 1}  # retention has moved on
        assert lake.rows(clean, "id", "name") == {(id, "Kay"): 1 for id in ("s0", "s4", "s6", "s8")}
        assert lake.rows(joined, "id", "id_right") == {
            ("s0", "p0"): 1,
            ("s4", "p4"): 1,
            ("s6", "p6k"): 1,
            ("s8", None): 1,
        }
        assert lake.rows(counts, "window_start", "length")[at(6), 50.0] == 1
        assert lake.rows(earlier, "id", "n") == {("p0", 1): 1, ("p4", 1): 1, ("p6", 1): 1, ("p6k", 2): 1}
        assert lake.rows(totals, "key", "shown", "plays") == {("k", 4, 3): 1, ("other", 0, 0): 1}
        assert {lake.verify(table).outcome for table in TABLES} == {"right"}

        assert list(retry(lake.context, shown)) != []
        assert lake.quarantine(shown, "origin") == {"refused.parquet": 1}  # It has been tried again.
        assert lake.quarantine(clean, "reason") == {"keyed": 1}
