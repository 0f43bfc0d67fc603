"""A target over one feature or over time."""
