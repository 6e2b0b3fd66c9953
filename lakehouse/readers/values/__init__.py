"""Converts fields to their declared types."""
