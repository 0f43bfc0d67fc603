"""pgknn's schema. `versions/` is the history of its tables; `sql/` holds today's functions and views."""

REVISION = "0002"
"""The latest revision, stated here so that a client can check its database without importing Alembic."""

OLDEST_CLIENT = "0002"
"""The least REVISION of a client or worker that works with this schema. Raise it when theirs would break."""
