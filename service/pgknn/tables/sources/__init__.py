"""Readers for each file format and in-memory source. `reader.read_source` picks one."""
