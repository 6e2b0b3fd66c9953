"""Users' functions and SQL: how they are called, carried through, read and told apart."""
