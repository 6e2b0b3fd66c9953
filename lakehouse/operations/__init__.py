"""The operations behind the commands: backfill, cancel, erase, status and verify."""
