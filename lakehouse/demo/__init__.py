"""The take-rate pipeline as a starter project, and traffic for it."""
