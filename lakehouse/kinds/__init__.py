"""One file for each kind of table: its constructor, its checks and its Spark code. Kinds never commit."""
