"""Where local data lives."""

import os
from pathlib import Path

VARIABLE = "LAKEHOUSE_HOME"


def home() -> Path:
    return Path(os.environ.get(VARIABLE) or ".lakehouse").expanduser().resolve()


def landing() -> Path:
    return home() / "landing"
