"""Feeds a demo's lake: first its history, then live traffic."""

import json
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Event

from lakehouse.demo.traffic import Traffic

_HISTORY_RATE = 1.0
_SECONDS_BETWEEN_FILES = 2


def marker(home: Path) -> Path:
    return home / "demo.json"


def start_of(home: Path) -> str | None:
    """The first hour of the demo in this home, if it holds one."""
    return json.loads(marker(home).read_text())["start"] if marker(home).exists() else None


def land_history(home: Path, history: timedelta, seed: int, *, has_broken_rows: bool = False) -> Traffic:
    """Lands hourly files of history up to the present. A demo that has run before goes on from its last file."""
    now = time.time()
    landed = (path.stat().st_mtime for path in (home / "landing" / "impressions").glob("*.jsonl"))
    start = max(now - history.total_seconds(), max(landed, default=0))
    if start_of(home) is None:
        home.mkdir(parents=True, exist_ok=True)
        marker(home).write_text(json.dumps({"start": f"{datetime.fromtimestamp(start, UTC):%Y-%m-%dT%H:00}"}))
    traffic = Traffic(home / "landing", seed, start, has_broken_rows=has_broken_rows)
    traffic.land_titles()
    for end in [*range(int(start) + 3600, int(now), 3600), now]:
        traffic.land_until(end, _HISTORY_RATE)
    return traffic


def land_live(traffic: Traffic, rate: float, duration: timedelta | None, stop: Event) -> None:
    end = time.time() + duration.total_seconds() if duration is not None else float("inf")
    while not stop.wait(_SECONDS_BETWEEN_FILES) and time.time() < end:
        traffic.land_until(time.time(), rate)
