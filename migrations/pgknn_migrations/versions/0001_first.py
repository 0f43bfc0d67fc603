"""The tables, types and policies of the catalog, jobs and search."""

from pathlib import Path

from pgknn_migrations.files import run_revision

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_revision(Path(__file__).with_name(revision))
