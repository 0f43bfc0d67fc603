"""How to reach the Redis that carries Celery's messages."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from pgknn.errors import InputError

# The prefix keeps other applications' keys apart. Without timeouts, a silent Redis hangs a call for ever.
TRANSPORT_OPTIONS = {"global_keyprefix": "pgknn:", "socket_timeout": 4, "socket_connect_timeout": 4}


def check_url(url: str) -> str:
    """Refuse a URL in which Celery would not find the password, since it would then print it."""
    with suppress(ValueError):
        split = urlsplit(url)
        is_misplaced = "@" in split.path + split.query + split.fragment or "password" in split.query
        if split.scheme in ("redis", "rediss", "redis+socket") and split.port != 0 and not is_misplaced:
            return url
    raise InputError("PGKNN_BROKER_URL should read redis://:password@host:6379/0, the password URL-encoded.")


def client_of(connection: Any) -> Any:
    """The redis-py client of a kombu connection, which is given one try to connect."""
    return connection.ensure_connection(max_retries=0).default_channel.client
