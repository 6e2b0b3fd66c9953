"""Compaction, snapshot expiry, retention and the removal of orphan files."""
