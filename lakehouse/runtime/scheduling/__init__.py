"""The parts of the scheduler: the order of tables, slices, failures, and what a run takes on."""
