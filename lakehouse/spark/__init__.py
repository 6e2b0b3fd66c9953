"""Spark itself: its jars and settings, pinned reads and branch writes. Works on Connect and classic."""
