"""Proves from Spark's plan of a table's code that it keeps the contract of its kind. Pure."""
