"""`lakehouse demo`: `dev` on the take-rate pipeline, with generated traffic."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from threading import Event, Thread

from pyiceberg.utils.config import Config

from lakehouse.cli.dev import serve, sole_owner
from lakehouse.cli.processes import LOOPBACK
from lakehouse.cli.project import Target
from lakehouse.cli.terminal import talk
from lakehouse.demo import feed, template
from lakehouse.errors import LakehouseError
from lakehouse.home import LANDING_VARIABLE, VARIABLE, home, landing
from lakehouse.spark.setup.jars import require_java


def run_demo(
    port: int, history: timedelta, rate: float, duration: timedelta | None, seed: int, is_broken: bool
) -> None:
    require_java()
    if Config().get_catalog_config("lake") or os.environ.get(LANDING_VARIABLE):
        raise LakehouseError(
            f"The demo makes up its data, and keeps it on this machine. Unset {LANDING_VARIABLE}, "
            "and PyIceberg's settings for a catalog named lake."
        )
    if Path("definitions.py").exists():
        talk.print("The demo runs its own pipeline, and not the definitions.py here. For that one: lakehouse dev")
    if feed.start_of(home()) is None and _holds_data():
        os.environ[VARIABLE] = str(home() / "demo")
        talk.print(f"This folder has data of its own, so the demo keeps apart from it: {VARIABLE}={home()}")
    with sole_owner(port):
        with talk.status("Generating history"):
            traffic = feed.land_history(home(), history, seed, has_broken_rows=is_broken)
        os.environ[template.START_VARIABLE] = feed.start_of(home()) or ""

        @contextmanager
        def live_traffic() -> Iterator[None]:
            stop = Event()
            thread = Thread(target=feed.land_live, args=(traffic, rate, duration, stop))
            thread.start()
            talk.print(f"Watch take rate update at http://{LOOPBACK}:{port}/assets/features/take_rate")
            talk.print('In another terminal, try: lakehouse sql "SELECT * FROM features.take_rate LIMIT 10"')
            try:
                yield
            finally:
                stop.set()
                thread.join()

        serve(Target(template.folder(), "definitions"), port, live_traffic if rate else nullcontext)


def _holds_data() -> bool:
    """Whether the home has landed files or tables already. Generated events must never be mixed into those."""
    landed = any(path.is_file() for path in landing().rglob("*"))
    return landed or any((home() / "warehouse").rglob("*.parquet"))
