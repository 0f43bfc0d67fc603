"""Choosing settings: grids, splits, sweeps and selection. No I/O."""
