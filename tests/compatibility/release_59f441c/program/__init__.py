"""A user's projects, and the tests that run them. Together they use every entry of `surface.json`."""

from pathlib import Path

PROJECT = Path(__file__).parent
