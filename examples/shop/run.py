"""Runs the shop until Ctrl-C: PostgreSQL, Debezium, random changes, and the pipeline with its UI."""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import database
from servers import Shop

HERE = Path(__file__).resolve().parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", default="3000", help="Of the UI.")
    parser.add_argument(
        "--changes-for", type=float, default=float("inf"), metavar="SECONDS", help="Then the database rests."
    )
    settings, rng, home = parser.parse_args(), random.Random(), HERE / ".lakehouse"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    shutil.rmtree(home, ignore_errors=True)  # The database is new each time, so the last one's lake would not fit it.
    print("Starting PostgreSQL and Debezium. The first time, they are downloaded.", flush=True)
    with Shop(home / "landing") as shop:
        connection = shop.start_postgres()
        with connection, connection.cursor() as cursor:
            cursor.execute(database.TABLES)
        for _ in range(100):  # These rows come in Debezium's snapshot.
            database.change(connection, rng, datetime.now(UTC).replace(tzinfo=None))
        shop.start_debezium()
        print(f"The database is at {shop.uri}", flush=True)
        command = [sys.executable, "-m", "lakehouse", "dev", "--port", settings.port]
        pipeline = subprocess.Popen(
            command, cwd=HERE, env=os.environ | {"LAKEHOUSE_HOME": str(home)}, start_new_session=True
        )
        try:
            end = time.monotonic() + settings.changes_for
            while pipeline.poll() is None:
                shop.require_running()
                if time.monotonic() < end:
                    database.change(connection, rng, datetime.now(UTC).replace(tzinfo=None))
                time.sleep(0.2)
            sys.exit(pipeline.returncode)
        except KeyboardInterrupt:
            pass
        finally:
            pipeline.terminate()
            pipeline.wait()


if __name__ == "__main__":
    main()
