"""How a log of changes is folded into keyed rows, for `lh.latest`, `lh.history` and `lh.reference`."""
