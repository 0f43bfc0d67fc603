"""Changes to a dataset that SQL makes by itself, each in one transaction."""

from pgknn.engine.managing.creation import Embed
from pgknn.store import catalog, indexes
from pgknn.store.server import Server


def refit(server: Server, name: str) -> None:
    server.write(lambda connection: catalog.refit(connection, name))


def refresh(server: Server, name: str, embed: Embed, *, discard: bool) -> tuple[str, ...]:
    """Returns the notes on what was inferred about the columns."""
    server.write(lambda connection: catalog.refresh(connection, name, discard=discard))
    with server.connection() as connection:
        info = catalog.describe(connection, name)
    if info.text_model:
        embed()
    return info.notes


def drop_index(server: Server, name: str) -> None:
    server.write(lambda connection: indexes.discard(connection, name))
