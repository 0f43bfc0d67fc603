"""Long work, planned into parts that any worker can run."""
