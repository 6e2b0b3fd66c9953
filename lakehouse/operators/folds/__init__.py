"""Folds a log of changes into the rows of a keyed table."""
