"""The highest rate at which each side keeps the take-rate pipeline, with a full window, within 15 s of its input.

The sides climb the rates together, and each leaves at the first that it does not hold.
"""

import argparse
import json
from dataclasses import replace

from benchmarks.sides.harness import drop, scratch_lake
from benchmarks.sides.live import SCHEDULE, SIDES, Live, Result

_LIMIT_SECONDS = 15


def holds(result: Result) -> bool:
    """A side that falls behind shows it in the last round."""
    return max(result.latency_seconds, result.last_round_seconds) < _LIMIT_SECONDS


def figures(results: dict[str, dict[int, Result]]) -> dict[str, object]:
    held = {side: [rate for rate, result in tried.items() if holds(result)] for side, tried in results.items()}
    highest = {side: max(rates, default=0) for side, rates in held.items()}
    # Such a side has not met its limit, so no ratio to it is known.
    unbeaten = [side for side, tried in results.items() if len(held[side]) == len(tried)]
    found: dict[str, object] = {"rate": highest.get("lakehouse"), "highest_rates": highest, "may_hold_more": unbeaten}
    for peer in results.keys() - {"lakehouse"} if "lakehouse" in results else ():
        is_known = highest[peer] and peer not in unbeaten
        found[f"rate_over_{peer}"] = round(highest["lakehouse"] / highest[peer], 2) if is_known else None
    found["common_rate"] = min(highest.values())
    return found | {side: {rate: one._asdict() for rate, one in tried.items()} for side, tried in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    rates = [10, 20, 50, 100, 200, 400, 1000, 2000, 3900, 8000]
    parser.add_argument("--rates", type=int, nargs="+", default=rates, help="impressions a second")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    schedule = replace(SCHEDULE, rounds=given.rounds)
    results: dict[str, dict[int, Result]] = {side: {} for side in given.sides}
    with scratch_lake() as spark:
        for rate in sorted(given.rates):
            if left := [side for side, tried in results.items() if all(map(holds, tried.values()))]:
                live = Live(spark, rate, schedule)
                for side in left:
                    results[side][rate] = live.measure(side)
                drop("raw")
    print(json.dumps(figures(results)))


if __name__ == "__main__":
    main()
