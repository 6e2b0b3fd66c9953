"""Builds the operators of a parsed query, and binds each name in it."""
