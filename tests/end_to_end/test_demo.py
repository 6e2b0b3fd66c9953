import csv
import json
import re
import sqlite3
import time
from contextlib import closing

from playwright.sync_api import expect

from tests.support.command import lakehouse
from tests.support.demo import eventually, materialize, running

LATEST_TAKE_RATE = """{ assetNodeOrError(assetKey: {path: ["features", "take_rate"]}) {
    ... on AssetNode { assetMaterializations(limit: 1) { runId } } } }"""
ASSETS = [
    "raw/impressions",
    "raw/playbacks",
    "cleaned/impressions",
    "cleaned/playbacks",
    "features/attributions",
    "features/take_rate",
]


def metadata(page, name):
    return page.get_by_role("row").filter(has=page.get_by_text(name, exact=True)).get_by_role("cell").last


def test_the_demo_updates_by_itself_materializes_on_request_falls_still_and_stops_clean(tmp_path, home, page):
    def heads():
        with closing(sqlite3.connect(home / "catalog.db")) as catalog:
            return catalog.execute("SELECT metadata_location FROM iceberg_tables ORDER BY 1").fetchall()

    def is_still():
        before = heads(), demo.runs()
        time.sleep(32)  # six turns of the sensors, and longer than any table rests
        return (heads(), demo.runs()) == before

    with running(tmp_path, "demo", "--history", "3h", "--traffic-for", "200s") as demo:
        eventually(lambda: demo.graphql(LATEST_TAKE_RATE)["assetNodeOrError"].get("assetMaterializations"))
        page.goto(f"{demo.url}/assets/features/take_rate")
        expect(page.locator("table").last).to_contain_text(re.compile(r"take_rate.*0\.\d"))
        expect(metadata(page, "take_rate by hour").get_by_role("img", name="chart")).to_be_visible()
        for _ in range(2):  # without a reload
            expect(metadata(page, "snapshot")).not_to_have_text(metadata(page, "snapshot").inner_text())

        eventually(demo.all_materialized)  # only now, since the traffic may end before the last table is built
        for asset in ASSETS:
            page.goto(f"{demo.url}/assets/{asset}?view=partitions")
            expect(page.get_by_text(re.compile(r"Materialized \([45]\)"))).to_be_visible()

        page.goto(f"{demo.url}/assets/features/attributions?view=partitions")
        oldest = page.get_by_text(re.compile(r"^\d{4}-\d\d-\d\d-\d\d:00$")).last.inner_text()
        materialize(page, demo, "features/attributions", oldest)
        (run,) = eventually(lambda: [r for r in demo.runs() if r["jobName"] == "__ASSET_JOB"])
        page.goto(f"{demo.url}/runs/{run['runId']}")
        expect(page.get_by_text("Success", exact=True).first).to_be_visible()
        records = "SELECT summary['lakehouse.progress'] FROM features.attributions.snapshots ORDER BY committed_at"
        lines = lakehouse("sql", records, "--format", "csv", cwd=tmp_path).stdout.splitlines()[1:]
        rebuilt = [
            r["changed"]
            for (text,) in csv.reader(lines)
            if text and (r := json.loads(text)).get("operation") == "rebuild"
        ]
        assert f"{oldest[:10]}T{oldest[11:]}:00Z" in [ranges[0][0] for ranges in rebuilt[1:]]  # after the first build

        eventually(is_still)
        assert {run["status"] for run in demo.runs()} <= {"STARTED", "SUCCESS"}
        assert lakehouse("verify", cwd=tmp_path).stdout.count(": ok") == 12

        listening = {c.laddr.ip for p in demo.processes() for c in p.net_connections() if c.status == "LISTEN"}
        assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
        assert "java" in {process.name() for process in demo.processes()}
        assert demo.ctrl_c() == 0
        assert demo.processes() == []
