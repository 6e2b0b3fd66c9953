"""Computes on Spark what a planned query gains and loses when its inputs change. It reads frames and writes nothing."""
