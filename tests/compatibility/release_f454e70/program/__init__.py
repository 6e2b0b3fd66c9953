"""A user's projects, written from the manual of the latest release, and the tests that run them.

Change them only by an upgrade step that CHANGELOG.md gives. The next release's program takes their place.
"""

from pathlib import Path

PROJECT = Path(__file__).parent
