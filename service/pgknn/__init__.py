"""k-nearest-neighbour classification, regression and similarity search on rows in Postgres."""

from typing import TYPE_CHECKING, Any

from pgknn.errors import DataWarning, Error, InputError, JobError, NotFoundError, RightsError, ServerError
from pgknn.imports import load

if TYPE_CHECKING:
    from pgknn.client.database import Database, connect
    from pgknn.client.dataset import Dataset
    from pgknn.engine.creation import Query

__all__ = [
    "DataWarning",
    "Database",
    "Dataset",
    "Error",
    "InputError",
    "JobError",
    "NotFoundError",
    "Query",
    "RightsError",
    "ServerError",
    "connect",
]

# Imported on first use, so that `import pgknn` and `pgknn --help` do not wait for numpy, Arrow and psycopg.
_HOMES = {
    "Database": "client.database",
    "Dataset": "client.dataset",
    "Query": "engine.creation",
    "connect": "client.database",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pgknn' has no attribute {name!r}")
    return getattr(load(f"pgknn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
