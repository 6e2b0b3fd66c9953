"""Sixty tables under `run --follow`: the time from landing to the last leaf, against an earlier commit."""

import argparse
import json
import os
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pyiceberg.table import StaticTable

from benchmarks.sides.running import Running
from lakehouse.home import VARIABLE, home, landing

ROOT = Path(__file__).parents[1]
START = datetime(2026, 3, 1, tzinfo=UTC)
_SECONDS_OF_PATIENCE = 900


class Feed:
    """Lands orders, of which one in a hundred comes twice and one breaks the expectation. It keeps the right totals."""

    def __init__(self, chains: int, rows: int, shops: int) -> None:
        self._rng, self._rows, self._shops, self._round = random.Random(1), rows, shops, 0
        self.totals = {f"orders_{number}": Counter[tuple[str, str]]() for number in range(chains)}

    def land(self) -> float:
        """Gives the moment at which the files appeared."""
        self._round += 1
        written = []
        for name, totals in self.totals.items():
            orders = [self._order(index) for index in range(self._rows - self._rows // 100)]
            for order in (order for order in orders if order["amount"]):
                totals.update({(order["shop"], "orders"): 1, (order["shop"], "cents"): 100 * order["amount"]})
            path = landing() / name / f".{self._round}.jsonl"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(f"{json.dumps(order)}\n" for order in orders + orders[: self._rows // 100]))
            written.append(path)
        for path in written:
            path.rename(path.with_name(path.name[1:]))
        return time.monotonic()

    def _order(self, index: int) -> dict:
        return {
            "id": f"{self._round}-{index}",
            "shop": f"shop {self._rng.randrange(self._shops)}",
            "amount": self._rng.randrange(100),
            "placed_at": (START + timedelta(minutes=self._round + index / self._rows)).isoformat(),
        }


def wait_for_leaves(run: Running, feed: Feed) -> float:
    """The moment at which the last leaf came to hold exactly the right totals."""
    waiting, seen, last = set(feed.totals), set[str](), 0.0
    deadline = time.monotonic() + _SECONDS_OF_PATIENCE
    while waiting:
        if run.process.poll() is not None or time.monotonic() > deadline:
            raise SystemExit(f"{run.name} has stopped, or its totals are wrong.\n{run.log.read_text()[-6000:]}")
        time.sleep(0.05)
        now = time.monotonic()
        for name, location in _leaves().items():
            if name in waiting and location not in seen:
                seen.add(location)
                table = StaticTable.from_metadata(location)
                if (head := table.current_snapshot()) and head.manifest_list not in seen:
                    seen.add(head.manifest_list)
                    if _totals_in(table) == feed.totals[name]:
                        waiting.remove(name)
                        last = now
    return last


def _leaves() -> dict[str, str]:
    if not (home() / "warehouse" / "totals").exists():
        return {}
    with closing(sqlite3.connect(home() / "catalog.db", timeout=60)) as catalog:
        query = "SELECT table_name, metadata_location FROM iceberg_tables WHERE table_namespace = 'totals'"
        return dict(catalog.execute(query))


def _totals_in(table: StaticTable) -> Counter[tuple[str, str]]:
    totals: Counter[tuple[str, str]] = Counter()
    for row in table.scan().to_arrow().to_pylist():
        totals.update({(row["shop"], column): row[column] for column in ("orders", "cents")})
    return totals


def measure(name: str, code: Path, settings: argparse.Namespace) -> dict[str, object]:
    """Builds the tables, warms up, and times the rounds. `code` is the folder that holds the package."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ[VARIABLE] = folder
        feed, seconds, cpu = Feed(settings.chains, settings.rows, settings.shops), [], []
        module = str(ROOT / "tests" / "support" / "chains.py")
        command = [sys.executable, "-P", "-m", "lakehouse", "run", "--follow", "--module", module]
        feed.land()
        with Running(name, command, PYTHONPATH=str(code), CHAINS=str(settings.chains)) as run:
            wait_for_leaves(run, feed)
            for number in range(-settings.warm_up, settings.rounds):
                time.sleep(2 + random.random())  # so that the files land at any moment between two polls
                before, landed = run.cpu_seconds(), feed.land()
                took, used = wait_for_leaves(run, feed) - landed, run.cpu_seconds() - before
                print(f"{name}: {took:.1f} s, {used:.1f} s of CPU{' (warm-up)' * (number < 0)}", file=sys.stderr)
                if number >= 0:
                    seconds.append(round(took, 1))
                    cpu.append(used)
    return {"seconds": statistics.median(seconds), "each": seconds, "cpu_seconds": round(statistics.median(cpu), 1)}


def check_out(commit: str, folder: Path) -> None:
    """With the packages that it needs and the working copy does not."""

    def pins(root: Path) -> dict[str, str]:
        return {line.partition("==")[0]: line for line in (root / "requirements.txt").read_text().splitlines()}

    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, stdout=subprocess.PIPE)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    if missing := [pin for name, pin in pins(folder).items() if name not in pins(ROOT)]:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
        subprocess.run([*install, *missing], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="f454e70", help="A commit, or nothing to measure the working copy alone.")
    for flag, default in {"chains": 12, "rows": 1000, "shops": 100, "warm-up": 3, "rounds": 5}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    settings = parser.parse_args()
    result: dict[str, object] = {"now": (now := measure("now", ROOT, settings))}
    if settings.against:
        with tempfile.TemporaryDirectory() as folder:
            check_out(settings.against, Path(folder))
            result[settings.against] = before = measure(settings.against, Path(folder), settings)
        result["speedup"] = round(before["seconds"] / now["seconds"], 2)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
