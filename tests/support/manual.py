"""The manual's examples, as they are printed."""

import re
import subprocess
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from itertools import takewhile

from examples.flights.land import flights
from tests.support.command import LAKEHOUSE, ROOT
from tests.support.demo import eventually


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def example(page, naming):
    """The first block of a page that names this table."""
    return next(block for block in blocks(page) if f'"{naming}"' in block)


def follow_flights_through_the_readme(lake, project):
    """A scheduled flight is shown, and its departure is a play. Each batch is a day, and is checked in plain Python."""
    (project / "definitions.py").write_text(example("README.md", "features.take_rate"))
    shown, plays = _flights_by_day(10)
    plays[6].append(plays[3].pop(100))  # One comes three days late.
    landed = {"shown": [], "plays": []}
    with (
        (log := project / "run.log").open("w") as output,
        subprocess.Popen([LAKEHOUSE, "run", "--follow"], cwd=project, stderr=output) as run,
    ):
        try:
            for day in range(10):
                copies = [*shown[day][:5], shown[day][0] | {"profile_id": "test"}]
                for folder, rows in (("shown", shown[day] + copies), ("plays", plays[day])):
                    path = lake.land(folder, rows, f".{day}")
                    path.rename(path.with_name(f"{day}.jsonl"))
                    landed[folder] += rows
                expected = _take_rates(**landed)
                assert len(expected) > 30 * (day + 1)
                eventually(lambda rates=expected: _has_failed(run, log) or _stored(lake) == rates, pause=0.2)
                assert not _has_failed(run, log), log.read_text()
        finally:
            run.terminate()


def _has_failed(run, log):
    return run.poll() is not None or "fail" in log.read_text().lower()


def _stored(lake):
    state = lake.store.load("features.take_rate")
    return state and lake.rows("features.take_rate", "hour", "title_id", "impressions", "plays", "take_rate")


def _flights_by_day(days):
    shown, plays = defaultdict(list), defaultdict(list)
    for number, flight in enumerate(takewhile(lambda flight: int(flight["day"]) <= days, flights())):
        row = {"id": str(number), "profile_id": flight["carrier"] + flight["flight"], "title_id": flight["origin"]}
        scheduled = datetime.fromisoformat(flight["time_hour"]) + timedelta(minutes=int(flight["minute"]))
        shown[int(flight["day"]) - 1].append(row | {"at": scheduled})
        if flight["dep_delay"] not in ("NA", ""):
            departed = scheduled + timedelta(minutes=float(flight["dep_delay"]))
            plays[int(flight["day"]) - 1].append(row | {"at": departed})
    return shown, plays


def _take_rates(shown, plays):
    played, groups = defaultdict(list), defaultdict(list)
    for row in plays:
        played[row["profile_id"], row["title_id"]].append(row["at"])
    for _, profile, title, at in {tuple(row.values()) for row in shown if row["profile_id"] != "test"}:
        was_played = any(at <= time <= at + timedelta(hours=6) for time in played[profile, title])
        groups[at.replace(minute=0), title].append(was_played)
    return Counter((*key, len(found), sum(found), sum(found) / len(found)) for key, found in groups.items())
