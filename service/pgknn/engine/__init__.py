"""The service layer: choose a search path, keep snapshots, turn neighbours into answers."""
