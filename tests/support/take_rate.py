"""What the take-rate pipeline should hold once all is decided, from the landed files in plain Python."""

import csv
import json
from collections import Counter, defaultdict
from datetime import datetime, timedelta

_WHO = ("profile_id", "title_id", "event_time")
COLUMNS = {
    "raw.impressions": ("impression_id", *_WHO),
    "raw.playbacks": ("playback_id", *_WHO),
    "raw.impressions__quarantine": ("record",),
    "raw.playbacks__quarantine": ("record",),
    "cleaned.impressions": ("impression_id", *_WHO),
    "cleaned.playbacks": ("playback_id", *_WHO),
    "features.attributions": ("impression_id", "playback_id"),
    "features.take_rate": ("window_start", "title_id", "impressions", "plays"),
    "features.title_totals": ("title_id", "impressions", "plays", "genre"),
}


def expected_rows(landing):
    tables = {}
    for kind in ("impressions", "playbacks"):
        rows, broken = _read(landing / kind, COLUMNS[f"raw.{kind}"])
        tables[f"raw.{kind}"], tables[f"raw.{kind}__quarantine"] = rows, broken
        tables[f"cleaned.{kind}"] = Counter({row for row in rows if None not in row})

    plays = defaultdict(list)
    for playback, profile, title, time in tables["cleaned.playbacks"]:
        plays[profile, title].append((time, playback))
    attributions, hourly, totals = Counter(), defaultdict(Counter), defaultdict(Counter)
    for impression, profile, title, time in tables["cleaned.impressions"]:
        in_window = (play for play in plays[profile, title] if time <= play[0] <= time + timedelta(hours=6))
        _, playback = min(in_window, default=(None, None))
        attributions[impression, playback] += 1
        for counts in (hourly[time.replace(minute=0, second=0, microsecond=0), title], totals[title]):
            counts.update(shown=1, played=playback is not None)

    genres = dict(csv.reader((landing / "titles/titles.csv").read_text().splitlines()))
    return tables | {
        "features.attributions": attributions,
        "features.take_rate": Counter((*key, n["shown"], n["played"]) for key, n in hourly.items()),
        "features.title_totals": Counter((key, n["shown"], n["played"], genres.get(key)) for key, n in totals.items()),
    }


def differences(lake, landing):
    """By table, a few rows that are missing and a few that are surplus."""
    found = {}
    for name, expected in expected_rows(landing).items():
        stored = lake.rows(name, *COLUMNS[name])
        if stored != expected:
            found[name] = {"missing": list(expected - stored)[:3], "surplus": list(stored - expected)[:3]}
    return found


def _read(folder, columns):
    rows, broken = Counter(), Counter()
    for line in (line for path in folder.glob("[!.]*.jsonl") for line in path.read_text().splitlines()):
        try:
            record = json.loads(line)
            record["event_time"] = datetime.fromisoformat(record["event_time"])
            rows[tuple(record[column] for column in columns)] += 1
        except ValueError:
            broken[line] += 1
    return rows, broken
