"""What an operator clicks and reads in Dagster while traffic flows. Screenshots are left in the test's folder."""

import json
import re
import time
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

import lakehouse as lh
from lakehouse.demo import feed
from tests.support.command import lakehouse
from tests.support.demo import edit, eventually, materialize, running

BROKEN_FILE = "[click](x) *b*.jsonl"


def entry(page, name):
    return page.get_by_role("row").filter(has=page.get_by_text(name, exact=True)).first


def state(table):
    return lh.Lake()._store().load(table)


def land(home, folder, name, **row):
    (home / name).write_text(json.dumps(row) + "\n")
    (home / name).rename(home / "landing" / folder / name)


def find_a_broken_row(dev, page, home, shoot):
    land(home, "impressions", BROKEN_FILE, impression_id="x", event_time="noon")
    page.goto(f"{dev.url}/assets/raw/impressions")
    expect(entry(page, "recently quarantined")).to_contain_text(BROKEN_FILE)
    snapshot = entry(page, "snapshot").get_by_role("cell").last
    expect(snapshot).not_to_have_text(snapshot.inner_text())  # a later batch
    expect(entry(page, "recently quarantined")).to_contain_text("event_time is not a readable timestamp")
    shoot("quarantine")
    page.goto(f"{dev.url}/assets/raw/impressions?view=checks&checkDetail=no_rows_quarantined")
    page.get_by_text("Execution history").first.click()
    expect(page.get_by_text(re.compile("1 row went to")).first).to_contain_text(BROKEN_FILE, timeout=20_000)
    shoot("history")


def cancel_a_backfill(dev, page, home, shoot):
    def slices():
        records = (s.summary["lakehouse.progress"] for s in state("cleaned.impressions").iceberg.snapshots())
        return sum('"rebuild"' in (record or "") for record in records)

    first = datetime.fromisoformat(feed.start_of(home))
    hours = f"[{first:%Y-%m-%d-%H:00}...{first + timedelta(hours=6):%Y-%m-%d-%H:00}]"
    materialize(page, dev, "cleaned/impressions", hours)
    query = "{ partitionBackfillsOrError { ... on PartitionBackfills { results { id } } } }"
    (backfill,) = eventually(lambda: dev.graphql(query)["partitionBackfillsOrError"]["results"], 30)
    page.goto(f"{dev.url}/runs/b/{backfill['id']}")
    page.get_by_role("button").filter(has=page.get_by_role("img", name="expand_more")).first.click(timeout=20_000)
    page.get_by_text("Cancel backfill").first.click(timeout=20_000)
    eventually(lambda: state("cleaned.impressions").progress.pending, pause=0.2)
    page.get_by_role("dialog").get_by_role("button", name="Cancel backfill").click(timeout=20_000)

    eventually(lambda: not any(state(t).progress.pending for t in ("cleaned.impressions", "features.take_rate")), 60)
    done = slices()
    expect(page.get_by_text("Canceled", exact=True).first).to_be_visible()
    page.goto(f"{dev.url}/assets/cleaned/impressions")
    expect(entry(page, "snapshot")).to_be_visible()
    expect(entry(page, "warning")).to_have_count(0)  # Its code has not changed.
    shoot("cancelled")
    assert slices() == done
    mixed = state("cleaned.impressions").progress.mixed
    assert mixed.end - mixed.start >= timedelta(hours=3)
    assert [run["status"] for run in dev.runs() if run["jobName"] == "__ASSET_JOB"] == ["CANCELED"]


def break_a_table(dev, page, home, shoot):
    now = datetime.now(UTC).isoformat()
    land(home, "playbacks", "poison.jsonl", playback_id="poison", profile_id="p", title_id="t", event_time=now)
    page.goto(f"{dev.url}/assets/features/take_rate")
    expect(entry(page, "waits for")).to_contain_text("a fix of cleaned.playbacks")
    shoot("downstream")
    page.goto(f"{dev.url}/assets/cleaned/playbacks?view=partitions")
    expect(page.get_by_text("Failed (1)")).to_be_visible()
    page.goto(f"{dev.url}/assets/cleaned")
    shoot("catalog")
    (run,) = (run for run in dev.runs() if run["jobName"] == "lakehouse_failed_table")
    page.goto(f"{dev.url}/runs/{run['runId']}")
    expect(page.get_by_text(re.compile("broke the expectation sane")).first).to_be_visible(timeout=20_000)
    shoot("failure")


def turn_the_sensors_off(dev, page, home, shoot):
    for name in ("lakehouse_landing_sensor", "lakehouse_snapshot_sensor"):
        page.goto(f"{dev.url}/locations/lakehouse/sensors/{name}")
        switch = page.locator("label").filter(has=page.locator("input[type=checkbox]:checked")).first
        switch.click(timeout=20_000)
        time.sleep(2)
    shoot("sensors")
    eventually(lambda: not any(r["status"] == "STARTED" for r in dev.runs() if r["jobName"] == "lakehouse_advance"), 30)
    head = state("raw.impressions").head_id
    time.sleep(12)  # two turns of the sensors, with traffic still landing
    assert state("raw.impressions").head_id == head
    page.goto(f"{dev.url}/assets/raw/impressions")
    expect(entry(page, "warning")).to_contain_text("are off")
    shoot("off")


@pytest.mark.long
def test_an_operator_finds_a_broken_row_cancels_a_backfill_sees_a_failure_and_stops_all(home, traffic, tmp_path, page):
    def shoot(name):
        page.wait_for_timeout(2500)
        page.screenshot(path=tmp_path / f"{name}.png")

    lakehouse("init", "project", cwd=tmp_path)
    project = tmp_path / "project"
    sane = """["playback_id"], expect=HAS_KEYS | {"sane": lh.fail("playback_id != 'poison'")}"""
    edit(project / "assets/cleaned.py", '["playback_id"], expect=HAS_KEYS', sane)
    lakehouse("run", cwd=project)  # in one slice
    edit(project / "resources/__init__.py", 'max_drift="6h"', 'max_drift="1h", slice_mb=0, parallel_slices=1')

    with running(project, "dev") as dev:
        eventually(dev.all_materialized)
        page.goto(f"{dev.url}/assets/features/take_rate")
        expect(entry(page, "watermark explained")).to_contain_text("features.attributions waits up to 6h")
        # The list of columns has a row of that name too.
        expect(page.get_by_role("row").filter(has_text=re.compile(r"^take_rate.*0\.\d{1,5}$"))).to_be_visible()
        shoot("take_rate")
        for act in (find_a_broken_row, cancel_a_backfill, break_a_table, turn_the_sensors_off):
            act(dev, page, home, shoot)
        assert dev.ctrl_c() == 0
