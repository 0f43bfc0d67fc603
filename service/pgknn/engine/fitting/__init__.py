"""Statistics, feature weights and metrics, fitted to a dataset's rows."""
