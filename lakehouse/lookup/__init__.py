"""Finds rows of Parquet files by key, in decoded copies that each executor keeps on its disk.

This package is sent to Spark's executors by value, so it imports nothing else of lakehouse.
"""
