"""Exact nearest-neighbour search: arrays in, neighbours out. No I/O."""
