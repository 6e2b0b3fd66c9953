"""The same work in lakehouse, Structured Streaming, Flink and batch queries, with its input and how it is timed."""
