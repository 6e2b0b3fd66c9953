"""What the joins and the metrics over event time share."""
