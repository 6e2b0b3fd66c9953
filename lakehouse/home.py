"""Where local data lives."""

import os
from pathlib import Path

VARIABLE = "LAKEHOUSE_HOME"
LANDING_VARIABLE = "LAKEHOUSE_LANDING"


def home() -> Path:
    return Path(os.environ.get(VARIABLE) or ".lakehouse").expanduser().resolve()


def cache_folder() -> Path:
    """Where a Spark on this machine keeps the copies in which it looks rows up."""
    return home() / "cache"


def landing() -> Path:
    return home() / "landing"


def landing_uri() -> str:
    """Where a relative `lh.Files` path starts: a folder or a URI."""
    return os.environ.get(LANDING_VARIABLE, "").rstrip("/") or str(landing())
