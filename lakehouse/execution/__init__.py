"""What every step runs on: the catalog and Spark, its thread, the project's code, and look-ups in the executors."""
