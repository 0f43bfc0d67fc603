"""What release 0.2.0 changes in the tables, and the functions that it drops."""

from pathlib import Path

from pgknn_migrations.files import run_revision

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_revision(Path(__file__).with_name(revision))
