"""pgknn's schema: Alembic revisions, and the SQL that they install."""

REVISION = "0001"
"""The latest revision, stated here so that a client can check its database without importing Alembic."""
