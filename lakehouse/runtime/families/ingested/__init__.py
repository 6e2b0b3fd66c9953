"""The family of tables that read files or Kafka."""
