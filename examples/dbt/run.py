"""Lands random changes to the shop as Debezium would, and runs `lakehouse dev` on them until Ctrl-C."""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

FOLDER = Path(__file__).parent
COUNTRIES, CUSTOMERS = ("Brazil", "India", "Kenya", "Norway", "Türkiye"), 200


class Shop:
    """A position and an order's id both come from the clock, so a second start goes on from the first."""

    def __init__(self, landing: Path) -> None:
        self._landing, self._random, self._orders = landing, random.Random(1), list[int]()
        self._position = time.time_ns() // 1000

    def open(self, orders: int) -> None:
        self._land("customers", [self._customer("c", id_) for id_ in range(CUSTOMERS)])
        self._land("orders", [self._new_order(days=90) for _ in range(orders)])

    def trade(self) -> None:
        changes = [self._new_order(days=0) for _ in range(5)]
        changes.append(self._order("u", self._random.choice(self._orders), days=90))
        changes.append(self._order("d", self._orders.pop(self._random.randrange(len(self._orders))), days=0))
        self._land("orders", changes)
        self._land("customers", [self._customer("u", self._random.randrange(CUSTOMERS))])

    def _new_order(self, days: int) -> dict:
        self._orders.append(self._position)
        return self._order("c", self._position, days)

    def _order(self, op: str, id_: int, days: int) -> dict:
        placed_at = datetime.now(UTC) - timedelta(days=days * self._random.random())
        row = {"id": id_, "customer_id": self._random.randrange(CUSTOMERS), "placed_at": placed_at.isoformat()}
        row["total"] = f"{self._random.randrange(-2000, 50_000) / 100:.2f}"
        row["deliver_on"] = (placed_at + timedelta(days=self._random.randint(1, 7))).date().isoformat()
        return self._change(op, "orders", row)

    def _customer(self, op: str, id_: int) -> dict:
        row = {"id": id_, "name": f"Customer {id_}", "country": self._random.choice(COUNTRIES), "notes": None}
        return self._change(op, "customers", row)

    def _change(self, op: str, table: str, row: dict) -> dict:
        self._position += 1
        source = {"table": table, "lsn": self._position, "ts_ms": time.time_ns() // 10**6}
        return {"op": op, "source": source, "before" if op == "d" else "after": row}

    def _land(self, table: str, changes: list[dict]) -> None:
        (folder := self._landing / f"shop.public.{table}").mkdir(parents=True, exist_ok=True)
        (folder / ".next").write_text("".join(f"{json.dumps(change)}\n" for change in changes))
        (folder / ".next").rename(folder / f"{self._position}.jsonl")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", default="3000")
    parser.add_argument("--land-only", action="store_true", help="Land the first rows, and end.")
    settings = parser.parse_args()
    home = Path(os.environ.setdefault("LAKEHOUSE_HOME", str(FOLDER.resolve() / ".lakehouse")))
    (shop := Shop(home / "landing")).open(orders=5000)
    if settings.land_only:
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with subprocess.Popen([sys.executable, "-m", "lakehouse", "dev", "--port", settings.port], cwd=FOLDER) as dev:
        with suppress(KeyboardInterrupt):
            while dev.poll() is None:
                time.sleep(10)
                shop.trade()
        dev.terminate()
    sys.exit(dev.returncode)


if __name__ == "__main__":
    main()
