"""How to reach the Redis that carries Celery's messages."""

import os
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from pgknn.errors import InputError

# The prefix keeps other applications' keys apart. Without timeouts, a silent Redis hangs a call for ever.
TRANSPORT_OPTIONS = {"global_keyprefix": "pgknn:", "socket_timeout": 4, "socket_connect_timeout": 4}


def check_url(url: str) -> str:
    """The URL to give to Celery, which by itself verifies nothing over TLS."""
    if not _is_well_formed(url):
        raise InputError(
            "PGKNN_BROKER_URL should read redis://:password@host:6379/0, the password URL-encoded."
        )
    split = urlsplit(url)
    options = dict(parse_qsl(split.query))
    if split.scheme != "rediss" and not any(name.startswith("ssl_") for name in options):
        return url
    verification = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if verification not in ("required", "optional", "none"):
        raise InputError(f"In PGKNN_BROKER_URL, ssl_cert_reqs is required or none, not {verification!r}.")
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if name in options and not os.access(options[name], os.R_OK):
            raise InputError(f"In PGKNN_BROKER_URL, {name} names no readable file: {options[name]}")
    options["ssl_cert_reqs"] = verification
    if verification != "none":
        options.setdefault("ssl_check_hostname", "true")
    return split._replace(query=urlencode(options)).geturl()


def _is_well_formed(url: str) -> bool:
    """Whether Celery would parse it as one server. It would log a password that it fails to recognise."""
    with suppress(ValueError):
        split = urlsplit(url)
        is_misplaced = "@" in split.path + split.query + split.fragment or "password" in split.query
        is_one_redis = split.scheme in ("redis", "rediss", "redis+socket") and ";" not in url
        return is_one_redis and split.port != 0 and not is_misplaced
    return False


def redis_client(connection: Any) -> Any:
    """The redis-py client of a kombu connection, which is given one try to connect."""
    return connection.ensure_connection(max_retries=0).default_channel.client
