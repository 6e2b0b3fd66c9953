"""Cuts the records of each format into fields."""
