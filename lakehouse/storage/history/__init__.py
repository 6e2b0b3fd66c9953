"""Reads a table's metadata: its snapshots, their files, and what changed between them."""
