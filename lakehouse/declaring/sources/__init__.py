"""What the kinds that have a reader share."""
