"""The objects that users hold: `Database`, `Dataset` and `Job`."""
