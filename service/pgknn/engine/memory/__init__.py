"""What a client keeps of a dataset, and how that follows writes."""
