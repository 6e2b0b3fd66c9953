"""The families of tables whose rows for a key depend only on the input rows with that key."""
