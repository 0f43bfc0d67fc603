"""Verbs for the servers behind the datasets: the embedded stack's or the user's own."""

import os
import re
import shutil
import signal
import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, urlencode

import typer

from pgknn.cli import output
from pgknn.cli.options import Json
from pgknn.errors import ServerError

if TYPE_CHECKING:
    from pgknn.embedded.stack import Stack

SECRETS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")


def up() -> None:
    """Start the embedded Postgres, Redis and worker."""
    stack = _stack()
    stack.up()
    output.say(f"Postgres, Redis and a worker are running under {stack.home}, until `pgknn down`.")
    if _own_url():
        output.say("PGKNN_DATABASE_URL is set, so the other commands use that database and not this one.")


def down() -> None:
    """Stop them. The data stays."""
    stack = _stack()
    was_up = any(service.pid for service in stack.status())
    stack.down()
    output.say(f"{'Stopped. The data stays' if was_up else 'Nothing was running'} under {stack.home}.")


def doctor(as_json: Json = False) -> None:
    """Check the servers in use, and the compiled kernels. Nothing is started or changed."""
    from pgknn.embedded.doctor import examine, kernels
    from pgknn.report.document import Facts
    from pgknn.report.terminal import render

    checks = [*examine(), kernels()]
    if as_json:
        output.document([vars(check) for check in checks])
    else:
        output.show(render([Facts({f"{check.status:4}  {check.name}": check.detail for check in checks})]))
    if any(check.status == "fail" for check in checks):
        raise typer.Exit(1)


def url() -> None:
    """Print the libpq URL of the database, without its password."""
    address, secrets = _without_secrets(_own_url() or _stack().start_database())
    output.line(address)
    if secrets:
        output.say("The password is left out. Give it in PGPASSWORD, or use `pgknn sql`.")


def sql(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SQL] [PSQL OPTIONS]", help="A statement to run, or psql's own options."),
    ] = None,
) -> None:
    """Open psql on the database, or run one statement."""
    stack, given = _stack(), arguments or []
    if not (own := _own_url()):
        stack.up()
    address, secrets = _without_secrets(own or stack.database_url)
    psql = (own and shutil.which("psql")) or stack.program("psql")
    command = ["--command"] if given and not given[0].startswith("-") else []
    environment = {"PGCONNECT_TIMEOUT": "4", **os.environ}
    if "password" in secrets:  # a process list shows arguments, but not the environment
        environment["PGPASSWORD"] = secrets["password"]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which psql would inherit
    os.execve(psql, ["psql", "--dbname", address, *command, *given], environment)


def migrate(
    print_sql: Annotated[
        bool, typer.Option("--sql", help="Print the SQL for an administrator instead.")
    ] = False,
) -> None:
    """Set up or upgrade pgknn's schema in the database."""
    from pgknn.store import migrate as migrations
    from pgknn.store.server import Server

    own = _own_url()
    if print_sql and not own:
        return output.line(migrations.migration_sql())
    with closing(Server(own or _stack().start_database())) as server:
        if print_sql:
            return output.line(migrations.migration_sql(server))
        was = "is now" if migrations.migrate(server) else "was already"
    return output.say(f"The schema {was} up to date ({server!r}).")


def worker(
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Parts to run at once. They share the cores.")
    ] = None,
) -> None:
    """Run jobs until stopped. Needs PGKNN_BROKER_URL."""
    environment = dict(os.environ)
    if not _own_url():
        stack = _stack()
        environment |= {
            "PGKNN_DATABASE_URL": stack.start_database(),
            "PGKNN_BROKER_URL": stack.start_broker(),
        }
    elif not environment.get("PGKNN_BROKER_URL"):
        raise ServerError("A worker needs Redis. Set PGKNN_BROKER_URL to such as redis://localhost:6379/0.")
    options = ["--concurrency", str(concurrency)] if concurrency else []
    os.execve(sys.executable, [sys.executable, "-P", "-m", "pgknn_workers", *options], environment)


def _own_url() -> str | None:
    return os.environ.get("PGKNN_DATABASE_URL")


def _stack() -> "Stack":
    from pgknn.embedded.stack import Stack

    return Stack()


def _without_secrets(given: str) -> tuple[str, dict[str, Any]]:
    """A URL that is safe to show, and what was taken out of it."""
    from pgknn.store.server import parse_url

    options = parse_url(given)
    secrets = {name: options.pop(name) for name in SECRETS if name in options}
    user, name = (quote(options.pop(part, ""), safe="") for part in ("user", "dbname"))
    host = ""
    if re.fullmatch(r"[\w.-]+", options.get("host", "")):  # a socket, IPv6 or a list of hosts is a parameter
        host = options.pop("host") + (f":{options.pop('port')}" if "port" in options else "")
    rest = urlencode(options, safe="/", quote_via=quote)
    return f"postgresql://{user and user + '@'}{host}/{name}{rest and '?' + rest}", secrets
