"""Installing .sql files from a revision."""

from pathlib import Path

from alembic import context, op


def install(folder: Path) -> None:
    """Every file under `folder`, in path order, with the catalog's first because the others build on it."""
    vector = context.config.attributes["vector_schema"]
    paths = sorted(folder.rglob("*.sql"), key=lambda path: (path.parent.name != "catalog", path))
    for path in paths:
        # Written as it is: op.execute would take colons for parameters.
        op.get_context().impl.static_output(path.read_text(encoding="utf-8").replace("@vector@", vector))
