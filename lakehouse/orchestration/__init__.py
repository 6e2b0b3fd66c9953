"""Dagster: the assets, the job, the sensors and the resources. All call the same runtime."""
