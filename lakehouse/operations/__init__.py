"""What a person asks for: backfill, cancel, erase, status and verify."""
