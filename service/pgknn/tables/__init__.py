"""Files, frames and arrays into one typed, checked Arrow table."""
