"""The objects that users hold: a database, its datasets and their jobs."""
