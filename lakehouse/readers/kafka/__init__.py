"""`lh.Kafka`: polls topics, and reads a batch of their messages."""
