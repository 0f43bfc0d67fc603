"""Verbs for the servers behind the datasets: the embedded stack's or the user's own."""

import os
import shutil
import signal
import subprocess
import sys
from typing import TYPE_CHECKING, Annotated

import typer

import pgknn
from pgknn.cli import output
from pgknn.cli.options import Json
from pgknn.report.blocks import KeyValues

if TYPE_CHECKING:
    from pgknn.embedded.stack import Stack


def up() -> None:
    """Start the embedded Postgres, Redis and worker."""
    stack = _stack()
    stack.start_worker()
    output.message(f"Postgres, Redis and a worker are running under {stack.home}, until `pgknn down`.")
    if _configured_url():
        output.message("PGKNN_DATABASE_URL is set, so the other commands use that database and not this one.")


def down() -> None:
    """Stop them. The data stays."""
    stack = _stack()
    was_up = any(service.pid for service in stack.status())
    stack.down()
    output.message(f"{'Stopped. The data stays' if was_up else 'Nothing was running'} under {stack.home}.")


def doctor(as_json: Json = False) -> None:
    """Check the servers in use, and the compiled kernels. Nothing is started or changed."""
    from pgknn.embedded.doctor import examine, kernels

    checks = [*examine(), kernels()]
    if as_json:
        output.json_value([vars(check) for check in checks])
    else:
        output.view_blocks(KeyValues({f"{check.status:4}  {check.name}": check.detail for check in checks}))
    if any(check.status == "fail" for check in checks):
        raise typer.Exit(1)


def url() -> None:
    """Print the libpq URL of the database, without its password."""
    address, secrets = pgknn.redact_url(_configured_url() or _stack().start_database())
    output.line(address)
    if secrets:
        output.message("The password is left out. Give it in PGPASSWORD, or use `pgknn sql`.")


def sql(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SQL] [PSQL OPTIONS]", help="A statement to run, or psql's own options."),
    ] = None,
) -> None:
    """Open psql on the database, or run one statement."""
    given = arguments or []
    if not (configured := _configured_url()):
        _stack().start_worker()
    address, secrets = pgknn.redact_url(configured or _stack().database_url)
    if not (psql := configured and shutil.which("psql")):
        if not hasattr(os, "fork"):
            raise pgknn.ServerError("This needs psql on the PATH. Postgres's installer for Windows has it.")
        psql = str(_stack().program("psql"))
    command = ["--command"] if given and not given[0].startswith("-") else []
    environment = {"PGCONNECT_TIMEOUT": "4", **os.environ}
    if "password" in secrets:  # a process list shows arguments, but not the environment
        environment["PGPASSWORD"] = secrets["password"]
    words = ["--dbname", address, *command, *given]
    if not hasattr(os, "fork"):  # on Windows, exec would return to the shell at once
        raise typer.Exit(subprocess.call([psql, *words], env=environment))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which psql would inherit
    os.execve(psql, ["psql", *words], environment)


def migrate(
    print_sql: Annotated[
        bool, typer.Option("--sql", help="Print the SQL for an administrator instead.")
    ] = False,
) -> None:
    """Set up or upgrade pgknn's schema in the database."""
    if print_sql:
        output.line(pgknn.migration_sql(_configured_url() or None))
    else:
        migration = pgknn.migrate(_configured_url() or _stack().start_database())
        state = "is now" if migration.changed else "was already"
        output.message(f"The schema {state} up to date ({migration.database}).")


def worker(
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Parts to run at once. They share the cores.")
    ] = None,
    log_level: Annotated[
        str | None, typer.Option(metavar="LEVEL", help="debug, info (the default), warning or error.")
    ] = None,
) -> None:
    """Run jobs until stopped. Needs PGKNN_BROKER_URL."""
    if not hasattr(os, "fork"):
        raise pgknn.ServerError("Workers do not run on Windows. Start one elsewhere, or give jobs --run.")
    environment = dict(os.environ) | ({"PGKNN_LOG_LEVEL": log_level} if log_level else {})
    if not _configured_url():
        environment |= _stack().start_servers()
    elif not environment.get("PGKNN_BROKER_URL"):
        raise pgknn.ServerError(
            "A worker needs Redis. Set PGKNN_BROKER_URL to such as redis://localhost:6379/0."
        )
    options = ["--concurrency", str(concurrency)] if concurrency else []
    os.execve(sys.executable, [sys.executable, "-P", "-m", "pgknn_workers", *options], environment)


def _configured_url() -> str | None:
    return os.environ.get("PGKNN_DATABASE_URL")


def _stack() -> "Stack":
    from pgknn.embedded.stack import Stack

    return Stack()
