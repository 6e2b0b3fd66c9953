"""The release at commit 59f441c: a lake that it wrote.

The lake stands for a user's data. It is never written again, and if a test of it fails, change the product.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
LAKE = FOLDER / "lake.tar.xz"
KAFKA = FOLDER / "kafka.tar.xz"  # the broker's data, since a position names its topic's id
HOME = Path("/tmp/lakehouse-59f441c")
