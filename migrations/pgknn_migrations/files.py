"""The package's .sql files as scripts."""

import hashlib
from functools import cache
from pathlib import Path

FUNCTIONS = Path(__file__).with_name("sql")


def script(folder: Path, vector_schema: str) -> str:
    """Every file under `folder`, in path order."""
    text = "\n".join(path.read_text(encoding="utf-8") for path in sorted(folder.rglob("*.sql")))
    return text.replace("@vector@", vector_schema)


@cache
def functions_digest() -> str:
    """A hash of the functions and views. A database records that of the ones it has."""
    return hashlib.sha256(script(FUNCTIONS, "").encode()).hexdigest()


def run_revision(folder: Path) -> None:
    """Add a revision's files to the script that Alembic is writing."""
    from alembic import context, op

    # Written as it is: op.execute would take colons for parameters.
    op.get_context().impl.static_output(script(folder, context.config.attributes["vector_schema"]))
