"""Alembic revisions and the SQL functions that they install."""
