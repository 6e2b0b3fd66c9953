"""How long a landed impression takes to be counted in features.take_rate, in a running demo.

Start `lakehouse demo`, and run this with the same LAKEHOUSE_HOME. Each probe is one impression of a
title of its own, landed at a random moment. Its clock stops when a reader sees that title.
"""

import argparse
import json
import random
import statistics
import time
import uuid
from datetime import UTC, datetime

from pyiceberg.catalog import load_catalog
from pyiceberg.expressions import GreaterThanOrEqual

import lakehouse as lh
from lakehouse.home import landing


def land_probe() -> str:
    title = f"probe-{uuid.uuid4().hex[:8]}"
    now = datetime.now(UTC).isoformat()
    hidden = landing() / "impressions" / f".{title}"
    hidden.write_text(json.dumps({"impression_id": title, "profile_id": "p", "title_id": title, "event_time": now}))
    hidden.replace(hidden.with_name(f"{title}.jsonl"))
    return title


def measure(probes: int, timeout: float = 180) -> list[float]:
    catalog = load_catalog("lake", **lh.Lake().catalog_properties())
    this_hour = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    moments = random.Random(1)
    waiting: dict[str, float] = {}
    latencies: list[float] = []
    next_probe, seen = time.monotonic(), None
    while len(latencies) < probes:
        if len(waiting) + len(latencies) < probes and time.monotonic() >= next_probe:
            waiting[land_probe()] = time.monotonic()
            next_probe = time.monotonic() + moments.uniform(2, 8)
        table = catalog.load_table("features.take_rate")
        if table.metadata.current_snapshot_id != seen:
            seen = table.metadata.current_snapshot_id
            scan = table.scan(GreaterThanOrEqual("window_start", this_hour.isoformat()), selected_fields=("title_id",))
            counted = waiting.keys() & set(scan.to_arrow()["title_id"].to_pylist())
            latencies += [time.monotonic() - waiting.pop(title) for title in counted]
        if waiting and time.monotonic() - min(waiting.values()) > timeout:
            raise TimeoutError(f"An impression was not counted in {timeout} s.")
        time.sleep(0.25)
    return latencies


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--probes", type=int, default=40)
    seconds = sorted(measure(parser.parse_args().probes))
    figures = {"median": statistics.median(seconds), "least": seconds[0], "greatest": seconds[-1]}
    print(json.dumps({"probes": len(seconds)} | {f"{name}_seconds": round(s, 1) for name, s in figures.items()}))
