"""`lh.Files`: lists a landing folder, and reads a batch of its files."""
