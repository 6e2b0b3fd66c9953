"""History replayed in slices: aligned by the global watermark, and equal to what was written live."""

import json
import time
from datetime import datetime, timedelta

import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from assets.cleaned import impressions, playbacks
from assets.features import attributions, take_rate
from lakehouse.demo.traffic import Traffic
from lakehouse.operations.backfill import Backfill
from lakehouse.planning.inputs import Limits
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.runtime.families import frames
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.storage.commits.claims import claims_on
from tests.support.demo import eventually
from tests.support.lake import at, events, row

AN_HOUR = timedelta(hours=1)


@pytest.mark.parametrize("drift", [AN_HOUR, None], ids=["bounded", "lifted"])
def test_the_light_input_leads_the_heavy_one_by_no_more_than_the_drift(lake, monkeypatch, drift):
    def light_stands_still():
        before = lake.store.reload(light.name)
        time.sleep(1)
        return not claims_on(before) and lake.iceberg(light).metadata_location == before.iceberg.metadata_location

    def slower_on_any_machine(rows):
        if (state := lake.store.load(heavy.name)) and claims_on(state):  # in a slice
            eventually(light_stands_still, pause=0)
        return rows

    shown, played = events("shown"), events("played")
    heavy = lh.by_row("clean.shown", shown)(slower_on_any_machine)
    light = lh.by_row("clean.played", played)(lambda rows: rows)
    joined = lh.interval_join("features.joined", heavy, light, key="key", after="6h", how="left", match="first")
    lake.land("shown", [row(f"s{h}", at(h, 5 * n), f"{h}/{n}") for h in range(24) for n in range(8)])
    lake.land("played", [row(f"p{h}", at(h, 5 * n), f"{h - 3 * n}/{n}") for h in range(24) for n in range(2)])
    lake.run(shown, played)
    lake.context.limits, lake.context.max_drift = Limits(slice_bytes=0, slice_partitions=1), drift
    leads, plays_read = {}, []
    commit_table, all_rows = lake.store.catalog.commit_table, frames.all_rows

    def record_the_lead(table, requirements, updates):
        """A slice starts with the commit of its claim."""
        response = commit_table(table, requirements, updates)
        claims = [json.loads(text) for key, text in response.metadata.properties.items() if ".claim." in key]
        if claims and ".".join(table.name()) == light.name:
            pending = json.loads(lake.iceberg(heavy).current_snapshot().summary["lakehouse.progress"]).get("pending")
            for start in (datetime.fromisoformat(claim["ranges"][0][0]) for claim in claims):
                leads.setdefault(start, start - datetime.fromisoformat(pending[0][0]) if pending else timedelta(0))
        return response

    def record_the_plays(table, rows):
        if table is joined:
            plays_read.append(rows.new["right"].all.select(F.hour("t")).distinct().count())
        return all_rows(table, rows)

    monkeypatch.setattr(lake.store.catalog, "commit_table", record_the_lead)
    monkeypatch.setattr(frames, "all_rows", record_the_plays)
    scheduler = Scheduler(lake.context, [shown, played, heavy, light, joined])
    scheduler.catch_up(complete=True, until=lambda: any(lead > 4 * AN_HOUR for lead in list(leads.values())))
    scheduler.failures.raise_any()

    if drift is None:
        assert max(leads.values()) > 4 * AN_HOUR
    else:
        assert (len(leads), max(leads.values())) == (24, AN_HOUR)
        assert max(plays_read) == 7
        matches = lake.rows(joined, "id_right")
        assert (matches.total(), matches.total() - matches[None]) == (24 * 8, 24 + 21)


def test_backfilled_output_equals_live_output_row_for_row(lake):
    def contents():
        names = [t.name for t in (impressions, playbacks, attributions, take_rate)]
        names += [f"{table.name}__quarantine" for table in (impressions, playbacks)]
        stamps = {"quarantined_at", "batch"}
        return {n: lake.rows(n, *(c for c in lake.iceberg(n).schema().column_names if c not in stamps)) for n in names}

    traffic, start = Traffic(lake.home / "landing", seed=1, start=at(0).timestamp()), at(0).timestamp()
    traffic.land_titles()
    for step in range(1, 7):
        traffic.land_until(start + step * 5000, rate=1)
        lake.run(take_rate)
    live, files = contents(), {task.file for task in lake.iceberg(attributions).scan().plan_files()}
    assert live["cleaned.impressions__quarantine"]
    assert lake.progress(attributions).late_rows

    lake.context.limits = Limits(slice_partitions=3)
    backfill = Backfill(lake.context, [impressions, playbacks], ALL_TIME)
    backfill.run()
    backfill.require_done([impressions, playbacks, attributions, take_rate])
    assert not files & {task.file for task in lake.iceberg(attributions).scan().plan_files()}
    assert contents() == live
