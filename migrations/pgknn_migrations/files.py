"""The package's .sql files as scripts."""

import re
from collections.abc import Mapping
from pathlib import Path

FUNCTIONS = Path(__file__).with_name("sql")
UPGRADE_LOCKS = Path(__file__).with_name("upgrade_locks.sql")
PLACEHOLDER = re.compile(r"@([a-z][a-z0-9_]*(?::,)?)@")


def script(path: Path, constants: Mapping[str, str]) -> str:
    """A file, or all under a folder in path order, with each `@name@` replaced by that constant."""
    files = sorted(path.rglob("*.sql")) if path.is_dir() else [path]
    text = "\n".join(file.read_text(encoding="utf-8") for file in files)
    return PLACEHOLDER.sub(lambda match: constants[match[1]], text)


def run_revision(folder: Path) -> None:
    """Add a revision's files to the script that Alembic is writing.

    A revision is history, so it gets no constant that may change: only `@vector@`, pgvector's schema.
    """
    from alembic import context, op

    text = script(folder, {"vector": context.config.attributes["vector_schema"]})
    op.get_context().impl.static_output(text)  # op.execute would take colons for parameters
