"""Moves tables: ingest, advance, rebuild, verify and status, from planning and the four adapters."""
