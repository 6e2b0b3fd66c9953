"""The steps of docs/changing-a-pipeline.md, on the starter project."""

import json
from collections import Counter

from tests.support.command import LAKEHOUSE, lakehouse
from tests.support.lake import at

READERS = ["attributions", "take_rate", "title_totals", "visits", "with_trend", "examples"]


def lines(done):
    return {item["table"]: item for item in map(json.loads, done.stdout.splitlines())}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def files(home):
    return {path: path.stat().st_mtime_ns for path in (home / "warehouse").rglob("*")}


def test_an_edited_filter_goes_through_plan_preview_and_backfill_and_a_removed_table_is_dropped(lake, tmp_path):
    project = tmp_path / "project"
    lakehouse("init", str(project), cwd=tmp_path)
    who = [("p", "tv", 0), ("q", "phone", 0), ("p", "tv", 2), ("r", "phone", 9)]
    shown = [{"profile_id": p, "title_id": "t", "device": device, "event_time": at(hour)} for p, device, hour in who]
    lake.land("impressions", [each | {"impression_id": str(n)} for n, each in enumerate(shown)])
    lake.land("playbacks", [{"playback_id": "1", "profile_id": "p", "title_id": "t", "event_time": at(1)}])
    lakehouse("run", "--assume-complete", cwd=project)
    assert lakehouse("plan", "--check", cwd=project, program=LAKEHOUSE).stdout == ""

    edit(project / "assets/cleaned.py", '"title_id", "left")', '"title_id", "left").where("device != \'tv\'")')
    before, locations, hours = files(lake.home), lake.store.locations(), ["--from", "2026-03-01", "--to", "2026-03-02"]
    planned = lines(lakehouse("plan", "--check", "--json", cwd=project))
    expected = {"cleaned.impressions": "changed", **{f"features.{name}": "downstream" for name in READERS}}
    assert {name: item["change"] for name, item in planned.items()} == expected
    previewed = lines(done := lakehouse("preview", "cleaned.impressions", *hours, "--json", cwd=project))
    assert "(7 of 7)" in done.stderr
    assert (files(lake.home), lake.store.locations()) == (before, locations)
    assert "cleaned.impressions was written by older code" in lakehouse("status", cwd=project).stdout

    def rows():
        return {name: Counter(map(repr, lake.iceberg(name).scan().to_arrow().to_pylist())) for name in expected}

    old = rows()
    lakehouse("backfill", "cleaned.impressions", *hours, cwd=project)
    made = {name: ((new - old[name]).total(), (old[name] - new).total()) for name, new in rows().items()}
    assert {name: (item["added"], item["removed"]) for name, item in previewed.items()} == made
    assert (made["cleaned.impressions"], made["features.take_rate"]) == ((0, 2), (1, 2))
    assert "older code" not in lakehouse("status", cwd=project).stdout

    edit(project / "assets/features.py", 'after="6h"', 'after="5h"')
    edit(project / "assets/__init__.py", "examples, visits]", "examples]")
    assert "It is rebuilt beside its old rows" in lakehouse("plan", "--check", cwd=project).stdout
    edit(project / "assets/features.py", 'after="5h"', 'after="5h", partition="day"')
    assert "Would stop: features.attributions" in lakehouse("plan", "--check", cwd=project, code=1).stderr
    assert "lakehouse drop features.visits" in lakehouse("status", cwd=project).stdout
    assert "add --yes" in lakehouse("drop", "features.visits", cwd=project, code=1).stderr
    assert lake.store.load("features.visits")
    lakehouse("drop", "features.visits", "--yes", cwd=project)
    assert not (lake.home / "warehouse/features/visits").exists()
