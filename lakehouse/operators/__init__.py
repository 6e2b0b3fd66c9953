"""Each operator on Spark: its rows, and what it gains and loses. They read frames and write nothing."""
