"""The catalog, jobs and search.

Once released, sql/ is history and does not change. A later revision installs a folder of its own, beside
its script, that holds CREATE OR REPLACE FUNCTION for each function it changes. The functions made for each
dataset only call into the knn schema, so they follow without being made again.
"""

from pathlib import Path

from pgknn_migrations.files import install

revision = "0001"
down_revision = None


def upgrade() -> None:
    install(Path(__file__).parents[1] / "sql")
