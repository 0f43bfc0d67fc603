"""Administration of a database by its URL. These work on a schema that `connect` would refuse."""

import re
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from pgknn.store import migrate as migrations
from pgknn.store.server import Server, parse_url
from pgknn.store.sqlalchemy_inputs import DatabaseUrl as DatabaseUrl
from pgknn.store.sqlalchemy_inputs import url_text as url_text

SECRETS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")


@dataclass(frozen=True)
class Migration:
    """What `migrate` did.

    Attributes
    ----------
    changed : bool
        False if the schema was already up to date.
    database : str
        The host, port, database and user that were reached, without a password.

    Examples
    --------
    >>> "dbname=" in pgknn.migrate(db.url).database
    True
    """

    changed: bool
    database: str


def migrate(url: DatabaseUrl) -> Migration:
    """Set up or upgrade pgknn's schema in a database, in one transaction.

    Parameters
    ----------
    url : str, or a SQLAlchemy URL or Engine
        As for `connect`.

    Returns
    -------
    Migration

    Examples
    --------
    >>> pgknn.migrate(db.url).changed
    False
    """
    with closing(Server(url_text(url))) as server:
        return Migration(migrations.migrate(server), repr(server))


def migration_sql(url: DatabaseUrl | None = None) -> str:
    """The script that `migrate` would run, for an administrator to give to psql.

    Parameters
    ----------
    url : str, or a SQLAlchemy URL or Engine, optional
        The database to upgrade. Without it, the script is for one that pgknn has never used.

    Returns
    -------
    str

    Examples
    --------
    >>> pgknn.migration_sql(db.url).startswith("-- The pgknn schema is up to date")
    True
    """
    if url is None:
        return migrations.migration_sql()
    with closing(Server(url_text(url))) as server:
        return migrations.migration_sql(server)


def redact_url(url: DatabaseUrl) -> tuple[str, dict[str, str]]:
    """Split a database URL into a libpq URL that is safe to show, and its secrets.

    Parameters
    ----------
    url : str, or a SQLAlchemy URL or Engine
        As for `connect`. Nothing is connected to.

    Returns
    -------
    url : str
    secrets : dict
        The password and any other secret, by their libpq names.

    Examples
    --------
    >>> pgknn.redact_url("postgresql+psycopg://ann:hunter2@db.example:6432/shop")
    ('postgresql://ann@db.example:6432/shop', {'password': 'hunter2'})
    """
    options = parse_url(url_text(url))
    secrets = {name: options.pop(name) for name in SECRETS if name in options}
    user, name = (quote(options.pop(part, ""), safe="") for part in ("user", "dbname"))
    host = ""
    if re.fullmatch(r"[\w.-]+", options.get("host", "")):  # a socket, IPv6 or a list of hosts is a parameter
        host = options.pop("host") + (f":{options.pop('port')}" if "port" in options else "")
    query = urlencode(options, safe="/", quote_via=quote)
    return f"postgresql://{user and user + '@'}{host}/{name}{query and '?' + query}", secrets
