"""What sources read from. A reader lists what has arrived without Spark, and reads it with Spark."""
