"""Alembic only writes the script. pgknn runs it, or prints the same text for an administrator."""

from alembic import context

context.configure(
    dialect_name="postgresql",
    version_table="_version",
    version_table_schema="knn",
    transactional_ddl=False,  # the script is wrapped in one transaction of the caller's
)
context.run_migrations()
