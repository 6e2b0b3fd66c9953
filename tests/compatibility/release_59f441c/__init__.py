"""Pins the release at commit 59f441c: a lake that it wrote, its public surface, and a program that uses all of that.

These stand for a user's data and code. If a test here fails, change the product. A later release gets its own folder.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
LAKE = FOLDER / "lake.tar.xz"
KAFKA = FOLDER / "kafka.tar.xz"  # the broker's data, since a position names its topic's id
HOME = Path("/tmp/lakehouse-59f441c")
