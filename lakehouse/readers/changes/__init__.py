"""Debezium's changes: their envelope, their encodings and their placeholders."""
