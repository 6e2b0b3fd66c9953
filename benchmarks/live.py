"""The latency and CPU of the take-rate pipeline at one rate, by default one that all sides hold."""

import argparse
import json
from dataclasses import replace

from benchmarks.sides.harness import scratch_lake
from benchmarks.sides.live import SCHEDULE, SIDES, Live


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=10, help="impressions a second")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=["lakehouse", "streaming", "flink"])
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with scratch_lake() as spark:
        live = Live(spark, given.rate, replace(SCHEDULE, rounds=given.rounds))
        sides = {name: live.measure(name)._asdict() for name in given.sides}
    figures = {"rate": given.rate, **sides}
    for peer in sorted(sides.keys() - {"lakehouse"}) if "lakehouse" in sides else ():
        for key, figure in {"latency": "latency_seconds", "cpu": "cores"}.items():
            figures[f"{key}_over_{peer}"] = round(sides["lakehouse"][figure] / sides[peer][figure], 2)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
