"""Arrow tables out to files and pandas."""
