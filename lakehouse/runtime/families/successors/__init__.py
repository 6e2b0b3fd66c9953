"""After an edit, a table that cannot go on is built again beside its old rows, and one commit swaps them."""
