"""A query as a tree of operators, what each can prove, and how its table is kept. Pure."""
