"""Gives a raw column its type: inferred for a new dataset, or cast to that of an existing one."""
