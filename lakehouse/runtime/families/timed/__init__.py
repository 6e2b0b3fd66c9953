"""The family of tables that are computed in ranges of event time."""
