"""The take-rate steps three times over, and their input: in lakehouse, in Structured Streaming and as batch queries."""
