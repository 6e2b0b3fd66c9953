"""What is known of a lake's tables beside their rows: owners, names, pauses and stray files."""
