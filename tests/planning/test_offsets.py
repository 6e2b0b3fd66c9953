import random

from lakehouse.planning.offsets import Log, gaps, next_offsets


def test_batches_cover_a_backlog_once_and_end_at_its_fixed_end_however_much_arrives():
    for seed in range(300):
        rng = random.Random(seed)
        start = {partition: rng.randrange(50) for partition in range(rng.randint(1, 5))}
        ends = {partition: offset + rng.choice([0, 1, 30, 200]) for partition, offset in start.items()}
        backlog, limit, until = dict(ends), rng.randint(1, 60), None
        while True:
            stop, until = next_offsets(start, ends, until, limit)
            assert all(start[partition] <= stop[partition] for partition in start)
            assert sum(stop.values()) - sum(start.values()) < limit + len(start)
            if until is None:
                break
            assert stop != start
            start, ends = stop, {partition: end + 100 for partition, end in ends.items()}
        assert stop == backlog


def test_a_gap_is_named_on_either_side_and_a_new_partition_starts_at_zero():
    log = Log("id", earliest={0: 7, 1: 0, 2: 0, 3: 0}, ends={0: 9, 1: 3, 2: 9, 3: 9})
    start, skipped = gaps("t", "id", {0: 5, 1: 5, 2: 5}, log)
    assert (start, list(skipped)) == ({0: 7, 1: 3, 2: 5, 3: 0}, ["t-0@5..6", "t-1@3..4"])
