"""Iceberg through PyIceberg: the catalog, history, progress records and fenced commits."""
