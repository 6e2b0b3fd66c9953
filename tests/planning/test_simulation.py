"""Thousands of seeded schedules, in which runs race, crash and fail while their inputs change in every way.

To try others: SCHEDULES=20000 make test ARGS="-k simulation"
"""

import os
import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest

from lakehouse.planning.advance import Written, after_advance, after_restart, plan_advance
from lakehouse.planning.alignment import PendingWork, plan_slices
from lakehouse.planning.backfill import after_request, with_cancelled
from lakehouse.planning.inputs import Limits
from lakehouse.planning.progress import NEW_VERSION, Request
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.rebuild import after_rebuild
from lakehouse.planning.times import EARLIEST, TICK
from tests.planning.model import HOUR, Count, Filter, FirstMatch, Table, append_to_source, files_of, inside, rows_of
from tests.support.lake import at


def partitions_of(rows):
    return HOUR.cover(Ranges((row[0], row[0] + TICK) for row in rows))


class World:
    def __init__(self, seed, seen):
        self.rng = rng = random.Random(seed)
        self.seen = seen
        self.limits = Limits(advance_bytes=rng.choice([4, 100, 100]), slice_bytes=rng.choice([0, 10, 100]))
        self.drift = rng.choice([timedelta(0), timedelta(hours=1), None])
        self.sources = shown, played = [Table("shown"), Table("played")]
        self.moving = rng.choice([self.sources] * 4 + [[shown], [played]])  # the other stays empty
        clean = Filter("clean", shown)
        joined = FirstMatch("joined", clean, played)
        counts = Count("counts", clean, joined)
        tables = [clean, joined, counts, Filter("copy", counts)]
        known = rng.choice([1, 2, 3, 4, 4, 4])
        self.tables, self.to_add = tables[:known], tables[known:]
        self.now, self.idle = 0, set()
        self.in_flight = []
        self.requested = {table: [] for table in tables}

    # What happens to the lake.

    def append(self):
        self.now += self.rng.choice([0, 1, 1, 3])
        self._land([self.now - self.rng.choice([0, 0, 1]) for _ in range(self.rng.choice([1, 2, 5]))])

    def append_late(self):
        self._land([self.rng.randint(0, self.now)])

    def _land(self, steps):
        for source in self.rng.sample(self.moving, self.rng.randint(1, len(self.moving))):
            rows = [(at(minutes=20 * step), self.rng.choice(["a", "a", "b", "drop"])) for step in steps]
            append_to_source(source, rows, delay=timedelta(minutes=20))

    def rewrite(self):
        """Another writer takes a row out of a source, or out of a derived table."""
        table = self.rng.choice([*self.sources, *self.sources, *self.tables])
        if files := sorted(table.head.files, key=lambda file: file.rows):
            file = self.rng.choice(files)
            table.commit(table.head.record, files_of(Counter(file.rows[1:])), [file], "foreign")

    def roll_back(self):
        source = self.rng.choice(self.sources)
        earlier = self.rng.choice(source.history)
        source.commit(earlier.record, earlier.files, source.head.files - earlier.files, "foreign")

    def compact(self):
        table, hour = self.rng.choice([*self.sources, *self.tables]), self._some_hours(1)
        if files := table.files_in(hour):
            table.commit(table.head.record, files_of(rows_of(files)), files, "compact", hour)

    def backfill(self):
        table, ranges = self.rng.choice(self.tables), self._some_hours(self.rng.randint(1, 5))
        if table.head.record.inputs and not table.changed_by_others:
            cause, request = f"backfill {table.name} {table.at}", Request(at(seconds=table.at), "", "")
            if record := after_request(table.as_recorded(), ranges, cause, request, NOTHING):
                table.commit(record)
            self.requested[table].append((table.at, partitions_of(rows_of(table.head.files)) & ranges))

    def cancel(self):
        """In one table, whether it was asked for or only follows. The others learn of it, or not, as they advance."""
        table = self.rng.choice(self.tables)
        record = table.head.record
        if (causes := sorted(record.causes.keys() & record.requests)) and not table.changed_by_others:
            after = with_cancelled(record.next("request"), [self.rng.choice(causes)], table.as_recorded().blocked)
            self.seen["a cancel dropped a range"] += after.pending != record.pending
            table.commit(after)
            self.check(table)
            self.requested = {other: [] for other in self.requested}

    def add_table(self):
        self.tables, self.to_add = self.tables + self.to_add[:1], self.to_add[1:]

    def fall_silent(self):
        self.idle = set(self.rng.sample(["clean", "played"], self.rng.randint(0, 2)))

    def _some_hours(self, count):
        start = self.rng.randint(0, self.now // 3)
        return Ranges.between(at(start), at(start + count))

    # What runs do. Each plans against the head, and commits some steps later or never.

    def plan_an_advance(self, table=None, restart=False):
        table = table or self.rng.choice(self.tables)
        base, view = table.at, table.at_heads(self.idle)
        if restart or not view.progress.inputs:
            table.commit(after_restart(view, 1, "", None, NEW_VERSION))
            self.check(table)
            return True
        if not (plan := plan_advance(view, self.limits)):
            return False
        rows, written, partitions = self._fast_path(table, plan)
        removed = table.files_in(partitions)

        def commit():
            interim = table.interim(base)
            if interim is not None and (record := after_advance(view, plan, written, interim)):
                self.seen["an advance went on top of others"] += bool(interim)
                operation = "overwrite" if partitions else "append"
                table.commit(
                    replace(record, changed=partitions_of(rows)), files_of(rows), removed, operation, partitions
                )

        self.in_flight.append((table, commit, None))
        return True

    def _fast_path(self, table, plan):
        """Like the real one, it knows only the pinned rows and the appended ones."""
        pins = table.head.record.inputs
        new = [rows_of(read.since(pins[read.name].snapshot)[0]) for read in table.inputs]
        if table.merges:
            stored = inside(rows_of(table.head.files), HOUR.cover(plan.compute))
            new = [
                inside(rows, reach.needed(plan.compute)) for rows, reach in zip(new, table.inputs.values(), strict=True)
            ]
            merged = table.query(new, pins, start_from=list(stored))
            partitions = partitions_of(merged - stored)
            return inside(merged, partitions), Written(replaced=HOUR.cover(plan.compute)), partitions
        old = table.pinned(pins)
        before = inside(table.query(old, pins), plan.compute)
        after = inside(table.query([a + b for a, b in zip(old, new, strict=True)], plan.positions), plan.compute)
        outdated = partitions_of(before - after)
        self.seen["a late row changed a written one"] += bool(outdated)
        return inside(after - before, ALL_TIME - outdated), Written(outdated=outdated), NOTHING

    def raise_version(self):
        self.plan_an_advance(restart=True)

    def start_slices(self, failed=None):
        tables = {t.name: t for t in self.tables if t.head.record.pending and not t.changed_by_others}
        pending_work = {
            name: PendingWork(t.as_recorded(), {} if t is failed else t.head.record.pending_by_cause, list(t.claims))
            for name, t in tables.items()
        }
        chosen = plan_slices(pending_work, self.limits, self.drift, room=self.rng.randint(1, 3))
        for slice_ in chosen:
            self._start(tables[slice_.table], pending_work[slice_.table].view, slice_.ranges)
        return bool(chosen)

    def _start(self, table, view, slice_):
        assert slice_
        assert not slice_ & Ranges.union(table.claims)
        for input_ in view.inputs:
            assert not input_.position.pending & input_.reach.needed(slice_)
        base, rows = table.at, table.should_hold(view.progress.inputs)
        table.claims.append(slice_)

        def commit():
            interim = table.interim(base)
            if interim is not None and (record := after_rebuild(view, slice_, {}, interim)):
                changed = record.changed
                self.seen["part of a slice was committed"] += changed != slice_
                table.commit(
                    record, files_of(inside(rows, changed)), table.files_in(changed, base), "overwrite", changed
                )
                self.requested[table] = [
                    (at, left - changed if at <= base else left) for at, left in self.requested[table]
                ]

        self.in_flight.append((table, commit, slice_))

    def finish(self):
        if self.in_flight:
            table, commit, claim = self.in_flight.pop(self.rng.randrange(len(self.in_flight)))
            before = table.head
            commit()
            if claim in table.claims:
                table.claims.remove(claim)
            if table.head is not before:
                assert (table.head.record.watermark or EARLIEST) >= (before.record.watermark or EARLIEST)
                self.check(table)

    def crash(self):
        """Its claim stays until it lapses."""
        if self.in_flight:
            self.in_flight.pop(self.rng.randrange(len(self.in_flight)))
            self.seen["a run crashed"] += 1

    def lapse_claims(self):
        """Even those of a slice that is only slow, so that two runs rebuild it."""
        for table in self.tables:
            table.claims.clear()

    # The promise.

    def check(self, table):
        record = table.head.record
        settled = ALL_TIME - (record.pending - record.droppable)
        assert inside(rows_of(table.head.files), settled) == inside(table.should_hold(record.inputs), settled)
        assert not Ranges.union([record.unbuilt, record.droppable, *record.causes.values()]) - record.pending

    def advance_all(self):
        """A quick pass, during which the slices in flight stay there."""
        worked = False
        for table in self.tables:
            in_flight, self.in_flight = self.in_flight, []
            worked |= self.plan_an_advance(table)
            self.finish()
            self.in_flight = in_flight
        return worked

    def drain(self, failed=None):
        for _ in range(100):
            worked = self.advance_all() | self.start_slices(failed)
            while self.in_flight:
                self.finish()
            if not worked:
                return
        raise AssertionError("The work never ends")

    def play(self):
        if self.rng.random() < 0.7:  # else the first build is among the races
            self.now = 9
            self._land(self.rng.choices(range(10), k=5))
            self._land(self.rng.choices(range(10), k=5))
            self.drain()
        weights = {
            self.append: 14,
            self.append_late: 8,
            self.rewrite: 2,
            self.roll_back: 0.5,
            self.compact: 3,
            self.backfill: 5,
            self.cancel: 4,
            self.add_table: 1,
            self.fall_silent: 1,
            self.raise_version: 0.5,
            self.plan_an_advance: 12,
            self.advance_all: 10,
            self.start_slices: 12,
            self.finish: 18,
            self.crash: 2,
            self.lapse_claims: 2,
        }
        for step in self.rng.choices(list(weights), list(weights.values()), k=50):
            step()
        while self.in_flight:
            self.finish()
        self.lapse_claims()

        # A table whose slices fail holds back only those downstream of it.
        failed = self.rng.choice(self.tables)
        self.drain(failed)
        assert not any(table.head.record.pending for table in self.tables[: self.tables.index(failed)])

        self.drain()
        for table in self.tables:
            record = table.head.record
            assert not record.pending
            assert not any(left for _, left in self.requested[table])
            assert rows_of(table.head.files) == table.query(
                [rows_of(t.head.files) for t in table.inputs], record.inputs
            )


@pytest.mark.parametrize("schedules", [400, pytest.param(2000, marks=pytest.mark.long)])
def test_the_promise_holds_in_every_schedule_and_none_deadlocks(schedules):
    seen = Counter()
    for seed in range(int(os.environ.get("SCHEDULES", schedules))):
        try:
            World(seed, seen).play()
        except Exception as error:
            error.add_note(f"In schedule {seed}")
            raise
    assert len(seen) == 5
    assert min(seen.values()) >= schedules / 100, seen  # the schedules reach what they are meant to
