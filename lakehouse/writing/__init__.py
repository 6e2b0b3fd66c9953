"""How any table is written: a batch stages its rows and side tables, and one fenced commit publishes them."""
