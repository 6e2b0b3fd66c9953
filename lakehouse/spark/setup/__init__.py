"""Starts Spark, and gives a session its jars, its catalog and its settings."""
