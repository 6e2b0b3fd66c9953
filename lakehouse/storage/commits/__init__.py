"""Changes a table: its files, its columns and the claims on it."""
