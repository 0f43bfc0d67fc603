"""Making, changing and dropping datasets and their rows."""
