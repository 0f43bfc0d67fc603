"""k-nearest-neighbour classification, regression and similarity search on rows in Postgres.

`connect` gives a `Database`, which creates and finds each `Dataset`. The examples in all docstrings assume
these names, and leave `penguins` as they found it:

>>> import pgknn
>>> db = pgknn.connect()
>>> penguins = db.create("example_penguins", pgknn.PENGUINS_CSV, target="species",
...                      features=["bill_length_mm", "flipper_length_mm"], replace=True)
"""

import ast
from pathlib import Path

from pgknn.imports import load

PENGUINS_CSV = Path(__file__).parent / "cli" / "penguins" / "penguins.csv"
"""The Palmer penguins, 344 rows, for examples."""

# The stub lists the public names. Each is imported on first use, so that `import pgknn` and `pgknn --help` do
# not wait for numpy, Arrow and psycopg.
_MODULE_OF = {
    alias.asname: statement.module
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
    if alias.asname
}
__all__ = sorted(["PENGUINS_CSV", *_MODULE_OF])


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'pgknn' has no attribute {name!r}")
    return getattr(load(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
