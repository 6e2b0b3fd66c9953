"""Seeded traffic: four impressions to a play, with copies, disorder, late rows and a few broken ones."""

import heapq
import json
import random
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

GENRES = ("comedy", "documentary", "drama", "animation", "thriller")
DEVICES = ("tv", "phone", "laptop")
TITLES = 40
PROFILES = 100_000

_COPIED, _LATE, _BROKEN = 0.02, 0.001, 0.0005


class Traffic:
    """Generates events. The same seed and calls give the same files. Times are seconds since 1970."""

    def __init__(self, landing: Path, seed: int, start: float, *, has_broken_rows: bool = True) -> None:
        self._landing, self._now, self._has_broken_rows = landing, start, has_broken_rows
        self._random = random.Random(f"{seed}/{start}")
        self._ids = (f"{int(start):x}-{number}" for number in count())
        self._on_their_way: list[tuple[float, str, str]] = []  # arrival, folder, line

    def land_titles(self) -> None:
        rows = (f"t{n:02},{GENRES[n % len(GENRES)]}" for n in range(TITLES))
        if not (self._landing / "titles" / "titles.csv").exists():
            self._write("titles", "titles.csv", ["title_id,genre", *rows])

    def land_until(self, end: float, rate: float) -> None:
        """Shows `rate` impressions a second until `end`, and lands one file of each kind with what has arrived."""
        while rate and (gap := self._random.expovariate(rate)) < end - self._now:
            self._now += gap
            for folder, row in self._session(self._now):
                self._send(folder, row)
        self._now = end
        arrived: dict[str, list[str]] = {}
        while self._on_their_way and self._on_their_way[0][0] <= end:
            _, folder, line = heapq.heappop(self._on_their_way)
            arrived.setdefault(folder, []).append(line)
        for folder, lines in arrived.items():
            self._write(folder, f"{datetime.fromtimestamp(end, UTC):%Y%m%dT%H%M%S%f}.jsonl", lines)

    def _session(self, time: float) -> Iterator[tuple[str, dict[str, object]]]:
        title = self._random.randrange(TITLES)
        who = {"profile_id": f"p{self._random.randrange(PROFILES)}", "title_id": f"t{title:02}"}
        device = self._random.choice(DEVICES)
        yield ("impressions", {"impression_id": f"i{next(self._ids)}", **who, "event_time": time, "device": device})
        # Titles' take rates run from 5% to 45%, and so average one in four.
        if self._random.random() < 0.05 + 0.4 * title / (TITLES - 1):
            at_once = self._random.random() < 0.9
            wait = self._random.expovariate(1 / 20 if at_once else 1 / 3600)
            yield "playbacks", {"playback_id": f"v{next(self._ids)}", **who, "event_time": time + wait}

    def _send(self, folder: str, row: dict[str, object]) -> None:
        time = float(str(row["event_time"]))
        row["event_time"] = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
        is_broken = self._random.random() < _BROKEN and self._has_broken_rows
        line = self._break(row) if is_broken else json.dumps(row)
        for _ in range(2 if self._random.random() < _COPIED else 1):
            is_late = self._random.random() < _LATE
            delay = self._random.uniform(60, 600) if is_late else self._random.uniform(0, 5)
            heapq.heappush(self._on_their_way, (time + delay, folder, line))

    def _break(self, row: dict[str, object]) -> str:
        cut_off, no_profile, no_time = (
            json.dumps(row)[:40],
            {**row, "profile_id": None},
            {**row, "event_time": "soon"},
        )
        return self._random.choice([cut_off, json.dumps(no_profile), json.dumps(no_time)])

    def _write(self, folder: str, name: str, lines: list[str]) -> None:
        """Writes a file under a hidden name and then renames it, so that no reader sees half of it."""
        (self._landing / folder).mkdir(parents=True, exist_ok=True)
        hidden = self._landing / folder / f".{name}"
        hidden.write_text("\n".join(lines) + "\n")
        hidden.replace(self._landing / folder / name)
