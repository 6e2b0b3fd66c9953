"""Finds the records in text files, however they were saved.

This package is sent to Spark's executors by value, so it imports nothing else of lakehouse.
"""
