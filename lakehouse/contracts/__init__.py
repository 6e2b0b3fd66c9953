"""Reads the plan that Spark makes of a table's code, and finds what breaks the contract of its kind. Pure."""
