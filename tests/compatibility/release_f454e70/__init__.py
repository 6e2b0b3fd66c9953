"""The release at commit f454e70: a lake that it wrote, and a program that follows its manual.

The lake stands for a user's data. It is never written again, and if a test of it fails, change the product.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
LAKE = FOLDER / "lake.tar.xz"
HOME = Path("/tmp/lakehouse-f454e70")
