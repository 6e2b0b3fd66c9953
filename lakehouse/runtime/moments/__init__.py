"""One moment: where two paths lead from one table to another, that one reads both as of the same rows."""
