import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from lakehouse.demo import feed
from lakehouse.demo.traffic import Traffic

START = 1_772_323_200


def generate(folder, seed):
    traffic = Traffic(folder, seed, START)
    for minute in range(1, 121):
        traffic.land_until(START + 60 * minute, rate=5)
    return {str(path.relative_to(folder)): path.read_text() for path in sorted(folder.rglob("*.jsonl"))}


def test_a_seed_gives_the_same_files_and_another_seed_others(tmp_path):
    assert generate(tmp_path / "a", 1) == generate(tmp_path / "b", 1) != generate(tmp_path / "c", 2)


def test_there_are_four_impressions_to_a_play_with_copies_disorder_late_rows_and_broken_ones(tmp_path):
    files = generate(tmp_path, 1)
    lines = {
        kind: [line for n, text in files.items() if kind in n for line in text.splitlines()]
        for kind in ("impressions", "playbacks")
    }
    assert len(lines["impressions"]) / len(lines["playbacks"]) == pytest.approx(4, rel=0.1)

    seen, newest = Counter(), 0
    for line in lines["impressions"]:
        try:
            time = datetime.fromisoformat(json.loads(line)["event_time"]).timestamp()
        except ValueError:
            seen["broken"] += 1
            continue
        seen["late" if time < newest - 30 else "out of order" if time < newest else "in order"] += 1
        newest = max(newest, time)
    assert (
        0
        < seen["broken"]
        < seen["late"]
        < len(lines["impressions"]) - len(set(lines["impressions"]))
        < seen["out of order"]
    )


def test_the_demo_lands_no_row_that_a_check_would_warn_of_unless_it_is_asked_to(home):
    traffic = feed.land_history(home, timedelta(hours=3), seed=1)
    traffic.land_until(datetime.now(UTC).timestamp() + 600, rate=20)
    rows = [json.loads(line) for path in home.rglob("*.jsonl") for line in path.read_text().splitlines()]
    assert len(rows) > 20_000
    assert all(row["profile_id"] and row["title_id"] and datetime.fromisoformat(row["event_time"]) for row in rows)
