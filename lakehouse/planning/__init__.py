"""What to do next, as pure functions of values: no Spark, no Dagster, no I/O."""
